#!/bin/bash
# The programs of examples/races. Each racy one is caught, and no twin fails or gets a finding.
# RACE_SEEDS sets how many seeds each runs with.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin_anywhere "$@"

seeds=${RACE_SEEDS:-2}
# Each program, and what catches it by itself: a liberty, or the words of a finding.
declare -A liberties=(
    [reused_buffer]=late-read [one_staging_word]=late-read [early_hang_up]=late-read
    [flag_on_other_qp]=qp-order [poll_once]=late-completion [read_then_write]=read-order
    [read_then_atomic]=read-order [flag_in_header]=byte-order [relaxed_last_word]='relaxed,byte-order'
    [relaxed_flag]=relaxed [early_repost]=junk [cache_refresh]=junk [mixed_atomics]=atomics
)
declare -A findings=(
    [reused_buffer]='the buffer of request 0x2, 1024 bytes at .* was changed before its completion'
    [one_staging_word]='the buffer of request 0x1, 8 bytes at .* was changed before its completion'
    [cleared_after_post]='the buffer of receive 0x3, 1024 bytes at .* was written before its completion'
    [short_stride]='receive 0x2, 1064 bytes at .* overlaps receive 0x1, 1064 bytes at'
)

# race NAME racy|correct OPTION...
race() { OPTIONS="${*:3}" run_on a "$BUILD/tests/races/$1" "$2" >"$WORK/client" 2>&1; }

# caught NAME [LIBERTIES]: one seed in 20 may miss.
caught() {
    local seed misses=0
    for seed in $(seq "$seeds"); do
        race "$1" racy "--hostile=$seed${2:+,$2}"
        shows client 'the data was wrong' || misses=$((misses + 1))
    done
    echo "$misses of $seeds seeds missed it"
    ((misses <= seeds / 20))
}

named() {
    race "$1" racy --check
    shows client "^urnic: check: QP 0x[0-9a-f]+, from .*$2.* posted at [^ ]*/$1\+0x"
}

is_clean() { race "$1" correct "${@:2}" && [[ $(<"$WORK/client") == 'the data was right' ]]; }

stays_clean() {
    local seed
    is_clean "$1" --check || return
    for seed in $(seq "$seeds"); do
        is_clean "$1" --check "--hostile=$seed" || return
    done
    [[ -z ${URNIC_ISOLATED-} ]] || is_clean "$1" --check --hostile=1 --netdev lo
}

for source in "$TESTS"/../examples/races/*.c; do
    name=$(basename "$source" .c)
    [[ $name != kit ]] || continue
    check "$name is in the docs" grep -q "$name.c" "$TESTS/../docs/races.md"
    check "something catches $name" test "${liberties[$name]-}${findings[$name]-}"
    check "$name's twin is clean" stays_clean "$name"
    [[ -z ${findings[$name]-} ]] || check "--check names $name" named "$name" "${findings[$name]}"
    [[ ${liberties[$name]-} ]] || continue
    check "--hostile catches $name" caught "$name"
    check "so does ${liberties[$name]} alone" caught "$name" "${liberties[$name]}"
done
finish
