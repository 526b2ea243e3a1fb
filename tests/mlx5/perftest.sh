#!/bin/bash
# perftest.sh local|ipv4: perftest over DC, on one host or between two. It posts by mlx5dv_wr_*().
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ib_send_lat
if [[ $1 == local ]]; then
    begin_anywhere "$@"
else
    begin "$@"
    two_hosts 9000
fi
use "$1"
OPTIONS+=' --mlx5dv'
# A ConnectX lists each address for RoCE v1 and then for v2, and the link-local one first.
[[ $1 == local ]] || GID=3

# with OPTIONS COMMAND...
with() { OPTIONS="$OPTIONS $1" "${@:2}"; }

is_captured() {
    with "--capture $WORK/dc.pcapng" perftest ib_write_bw -c DC -n 5 -s 100000 &&
        (($(wc -c <"$WORK/dc.pcapng") > 500000))
}

for verb in send write read atomic; do
    check "${verb}_bw" perftest "ib_${verb}_bw" -c DC -q 4 -n 100
done
check send_lat perftest ib_send_lat -c DC -n 100
check 'under loss' with '--fault loss=2%,seed=1' perftest ib_read_bw -c DC -q 4 -n 100 -s 10000 -u 12
check 'with --hostile' with --hostile=1 perftest ib_send_bw -c DC -q 4 -n 100
check 'with --capture' is_captured
finish
