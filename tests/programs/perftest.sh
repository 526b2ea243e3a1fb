#!/bin/bash
# perftest.sh local|ipv4|ipv6: stock verbs programs on one host, or between two.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ibv_rc_pingpong ib_send_lat
if [[ $1 == local ]]; then
    begin_anywhere "$@"
else
    begin "$@"
    two_hosts 9000
fi
use "$1"

pingpongs() {
    check "rc_pingpong$1" pingpong ibv_rc_pingpong -c -n 200
    check "rc_pingpong with events$1" pingpong ibv_rc_pingpong -c -e -n 200
}

all_perftests() {
    local verb
    for verb in send write read atomic; do
        check "${verb}_lat$1" perftest "ib_${verb}_lat" -n 200
        check "${verb}_bw$1" perftest "ib_${verb}_bw" -n 200
        check "${verb}_bw -b$1" perftest "ib_${verb}_bw" -b -n 200
        check "${verb}_bw -q 16$1" perftest "ib_${verb}_bw" -q 16 -n 50
    done
}

every_size() { LIMIT=180 perftest "ib_$1" -a -n 5 && shows client '^ *8388608 '; }

# start_every_size TEST: all 23 sizes, in the background and in a directory of its own.
start_every_size() {
    local directory=$WORK/$1
    mkdir "$directory"
    WORK=$directory every_size "$1" &
    sweeps[$1]=$!
    # Past the port that it has taken.
    next_port
}

every_size_passed() { wait "${sweeps[$1]}" || { tail -n 8 "$WORK/$1"/* && false; }; }

pingpongs ''
check 'rc_pingpong through ibv_wr_*' pingpong ibv_rc_pingpong -c -N -n 200 -s 70001 -m 256
check 'rc_pingpong with timestamps' pingpong ibv_rc_pingpong -c -t -n 200
check 'rc_pingpong on demand' pingpong ibv_rc_pingpong -c -o -P -n 200
check 'rc_pingpong in device memory' pingpong ibv_rc_pingpong -c -j -n 200
check uc_pingpong pingpong ibv_uc_pingpong -c -n 200
check ud_pingpong pingpong ibv_ud_pingpong -c -n 200
check srq_pingpong pingpong ibv_srq_pingpong -c -n 200
if [[ $1 == ipv6 ]]; then
    for verb in send write read atomic; do
        check "${verb}_bw" perftest "ib_${verb}_bw" -n 200
    done
    finish
fi

all_perftests ''
# For each size perftest times the clock for most of a second, so these run side by side.
declare -A sweeps
for test in {send,write,read}_{lat,bw}; do
    start_every_size "$test"
done
for test in {send,write,read}_{lat,bw}; do
    check "$test -a" every_size_passed "$test"
done
start_hogs
pingpongs ', cores busy'
all_perftests ', cores busy'
stop_hogs
finish
