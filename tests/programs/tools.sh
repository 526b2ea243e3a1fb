#!/bin/bash
# Programs under debuggers and sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need gdb valgrind cc
begin "$@"
use local
EXAMPLE=$TESTS/../examples/masked_add.c
ANSWER='counters: 0 8'

example() {
    cc -g -I"$TESTS/../include" -o "$WORK/example" "$EXAMPLE" -L"$BUILD/lib" -Wl,--allow-shlib-undefined -lurnic -libverbs "$@"
}

answers() { run_on "$@" >"$WORK/client" 2>&1 && shows client "$ANSWER"; }

under_gdb() { answers a gdb -q -batch -ex run "$WORK/example" && shows client 'exited normally'; }

example
check 'the example' answers a "$WORK/example"
# Sanitizers do not mix with these tools.
[[ -z ${SANITIZER_RUNTIME-} ]] || finish
# On host b and c the program itself has to start the agent.
add_host b
check 'under valgrind' answers b valgrind -q --fair-sched=yes --error-exitcode=9 "$WORK/example"
check 'under gdb' under_gdb
example -fsanitize=address
add_host c
check 'with AddressSanitizer' answers c "$WORK/example"
finish
