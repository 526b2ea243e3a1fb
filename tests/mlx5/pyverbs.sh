#!/bin/bash
# The mlx5 files of rdma-core's own Python suite, unpatched.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
SUITE=/usr/share/doc/rdma-core/tests
[[ -d $SUITE ]] || skip "python3-pyverbs is not installed, or without its documentation"
begin "$@"
two_hosts 9000

cp -r "$SUITE" "$WORK/"
gunzip -q "$WORK"/tests/*.gz
# The device has no steering, and some of these ask the kernel's devlink before they find that out.
rm "$WORK"/tests/test_mlx5_dr.py

suite_passes() {
    LIMIT=400 run_on a /usr/bin/python3 "$WORK/tests/run_tests.py" -v --dev mlx5_0 -k test_mlx5 >"$WORK/client" 2>&1 || return
    local ran skipped
    ran=$(sed -nE 's/^Ran ([0-9]+) tests.*/\1/p' "$WORK/client")
    skipped=$(sed -nE 's/^OK \(skipped=([0-9]+)\)/\1/p' "$WORK/client")
    ((ran - skipped >= $1))
}

OPTIONS='--mlx5dv --netdev eth0 --raw' check "rdma-core's mlx5 tests" suite_passes 40
grep -E "\.\.\. skipped|^(Ran|OK|FAIL|ERROR|[a-zA-Z_.]*Error)" "$WORK/client"
finish
