#!/bin/bash
# run.sh [FUZZER]...: a fixed number of inputs from a fixed seed; or with FUZZ_SECONDS, that long from a new one.
# An input that fails is left in $BUILD/fuzz, and the fuzzer repeats it when given its path.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin "$@"
declare -A runs=([packets]=100000 [datagrams]=100000 [agent]=8000 [commands]=4000 [rules]=150000 [netlink]=50000 [topologies]=20000 [dumps]=20000)
(($#)) || set -- "${!runs[@]}"

fuzz() {
    local how=(-seed=1 "-runs=${runs[$1]}")
    [[ -z ${FUZZ_SECONDS-} ]] || how=("-max_total_time=$FUZZ_SECONDS")
    [[ ! -e $TESTS/fuzz/$1.dict ]] || how+=("-dict=$TESTS/fuzz/$1.dict")
    "$BUILD/fuzz/fuzz_$1" "${how[@]}" -max_len=3000 -len_control=0 -timeout=60 -use_value_profile=1 "-artifact_prefix=$BUILD/fuzz/$1-" \
        >"$WORK/$1.log" 2>&1 || { grep -v '^#[0-9]' "$WORK/$1.log" | tail -n 70 >&3; return 1; }
}

exec 3>&1
for name; do
    check "$name" fuzz "$name"
    grep -E '^Done|DONE' "$WORK/$name.log"
done
finish
