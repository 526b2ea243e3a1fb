#!/bin/bash
# ucx_perftest and fi_pingpong on conda-forge's UCX and libfabric, on one host and between two.
# shellcheck source=tests/stacks/stacks.sh
source "$(dirname "$0")/stacks.sh"
use_prefix openmpi
need fi_pingpong
begin "$@"
counted_hosts

# Without this, the put and get tests READ with rkey 0xff (docs/compatibility.md).
export UCX_FENCE_MODE=weak

# Datagram endpoints take GID 0, which on a ConnectX is for RoCE v1 (docs/cards.md).
[[ -z ${AS_CARD-} ]] || export FI_VERBS_GID_IDX=3

quietly() { "$@" && is_quiet "$WORK/server" "$WORK/client"; }

# conda-forge ships libfabric without its programs, so the system's fi_pingpong is given that library.
libfabric() {
    # shellcheck disable=SC2016 # the inner shell expands it
    local program=(sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' "$STACKS/openmpi/lib/libfabric.so.1"
        fi_pingpong -p verbs -c -e "$1")
    # rxm can lose its last completion to the peer's exit (docs/compatibility.md). This keeps it from looking then.
    [[ $1 != rdm ]] || local -x FI_OFI_RXM_CM_PROGRESS_INTERVAL=2000000
    next_port
    pair "$PORT" "${program[@]}" -B "$PORT" -- "${program[@]}" -P "$PORT" "$TCP_ADDRESS" && shows client "^$2 +10 +=10 "
}

for where in local ipv4; do
    use_explained "$where"
    for transport in rc_v ud_v; do
        for test in tag_lat ucp_am_bw ucp_put_bw; do
            check "$where: ucx $test on $transport" receives $((300 * 70000)) quietly ucx "$transport" -t "$test" -s 70000
        done
        for test in ucp_get ucp_fadd ucp_cswap; do
            check "$where: ucx $test on $transport" receives $((300 * 8)) quietly ucx "$transport" -t "$test" -s 8
        done
        check "$where: ucx sleeps between messages on $transport" receives $((300 * 8)) quietly ucx "$transport" -t tag_lat -E sleep
    done
    for endpoint in msg rdm; do
        check "$where: fi_pingpong $endpoint" receives $((10 << 20)) quietly libfabric "$endpoint" 1m
    done
    check "$where: fi_pingpong dgram" receives $((10 << 10)) quietly libfabric dgram 1k
done
finish
