#!/bin/bash
# AddressSanitizer, valgrind and ThreadSanitizer see what the card does to a program's memory.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need valgrind
begin_anywhere "$@"

# under TOOL CASE
under() {
    local program=("$BUILD/tests/races_subject_$1")
    [[ $1 != valgrind ]] || program=(valgrind -q --fair-sched=yes --error-exitcode=1 "$BUILD/tests/races_subject")
    ASAN_OPTIONS=detect_leaks=0 run_on a "${program[@]}" "$2" >"$WORK/client" 2>&1
}

# reports TOOL CASE PATTERN...
reports() {
    local pattern
    ! under "$1" "$2" || return
    for pattern in "${@:3}"; do
        shows client "$pattern" || { echo "no line matches $pattern" && return 1; }
    done
}

is_silent() { under "$@" && shows client 'PASSED' && lacks client '^==[0-9]+==|^urnic:|ThreadSanitizer'; }

declare -A freed=([address]='heap-use-after-free' [valgrind]="inside a block of size 64 free'd")
for tool in address valgrind; do
    history=("${freed[$tool]}" allocate_the_buffer)
    check "$tool: a send from freed memory" reports "$tool" send_from_freed "${history[@]}" \
        '^urnic: QP 0x[0-9a-f]+: a send reads 64 bytes .* for request 0x1, which was posted at [^ ]*subject'
    check "$tool: a receive into it" reports "$tool" receive_into_freed "${history[@]}" \
        'a receive writes 8 bytes .* for receive 0x7, which was posted at'
    check "$tool: a peer's WRITE into it" reports "$tool" write_into_freed "${history[@]}" 'a WRITE writes 8 bytes'
    check "$tool: correct programs" is_silent "$tool" 'correct_*'
done
OPTIONS='--hostile=1 --check --memlock unlimited' check 'valgrind: bytes that no message has reached stay undefined' \
    reports valgrind use_past_the_message 'depends on uninitialised value'

for case in change_of_a_send_buffer look_at_a_receive_buffer look_at_the_second_read_after_the_first; do
    check "thread: $case" reports thread "$case" 'data race' "RDMA card" "#[0-9] $case"
done
check 'thread: correct programs' is_silent thread 'correct_*'
OPTIONS=--hostile=1 check 'thread: the same with --hostile' is_silent thread 'correct_*'
finish
