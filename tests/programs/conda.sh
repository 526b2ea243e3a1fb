#!/bin/bash
# The newest rdma-core's programs, on the same library. NEW_RDMA_CORE is its prefix.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
[[ ${NEW_RDMA_CORE-} && -x $NEW_RDMA_CORE/bin/rping ]] ||
    skip "set NEW_RDMA_CORE to a prefix with conda-forge's rdma-core (micromamba create -p DIR -c conda-forge rdma-core)"
begin "$@"
two_hosts 9000
PATH=$NEW_RDMA_CORE/bin:$PATH

describes() { run_on a ibv_devinfo -v >"$WORK/client" && shows client 'GID\[  0\].*RoCE v2'; }

check 'its exports' "$TESTS/cli/exports.sh" "$BUILD/lib/liburnic.so" "$NEW_RDMA_CORE/lib/libibverbs.so.1"
check 'its programs load its own libibverbs' prints "libibverbs.so.1 => $NEW_RDMA_CORE/" run_on a ldd "$NEW_RDMA_CORE/bin/rping"
for where in local ipv4; do
    use "$where"
    check "$where: ibv_devinfo" describes
    check "$where: rc_pingpong" pingpong ibv_rc_pingpong -c -e -N
    check "$where: ud_pingpong" pingpong ibv_ud_pingpong -c
    check "$where: srq_pingpong" pingpong ibv_srq_pingpong -c
    check "$where: rping" rping_verifies 9001
    check "$where: ucmatose" pair cm ucmatose -- ucmatose -s "$ADDRESS"
done
finish
