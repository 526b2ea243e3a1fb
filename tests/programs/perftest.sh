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

# On busy cores, 23 sizes can take most of the usual limit.
every_size() {
    LIMIT=180 perftest "$@" -a -n 5 && shows client '^ *8388608 '
}

# For each size a latency test spends a second timing the clock. So the bandwidth tests try every size, and
# these one that is too long to be inline, one of several packets, and the longest.
some_sizes() {
    local size
    for size in 512 65536 8388608; do
        perftest "$@" -s "$size" -n 5 && shows client "^ *$size " || return
    done
}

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
# Outside the soak, one verb on each link tries every size.
declare -A thorough=([local]=read [ipv4]=write)
for verb in send write read; do
    check "${verb}_lat of several sizes" some_sizes "ib_${verb}_lat"
    if soaking || [[ $verb == "${thorough[$1]}" ]]; then
        check "${verb}_bw -a" every_size "ib_${verb}_bw"
    else
        check "${verb}_bw of the longest size" perftest "ib_${verb}_bw" -s 8388608 -n 5
    fi
done
start_hogs
pingpongs ', cores busy'
if soaking; then
    all_perftests ', cores busy'
else
    check 'write_lat, cores busy' perftest ib_write_lat -n 200
    check 'read_bw, cores busy' perftest ib_read_bw -n 200
fi
stop_hogs
finish
