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
# Some of them run devlink.
PATH+=:/usr/sbin:/sbin

suite_passes() {
    LIMIT=400 run_on a /usr/bin/python3 "$WORK/tests/run_tests.py" -v --dev mlx5_0 -k test_mlx5 >"$WORK/client" 2>&1 || return
    local ran skipped
    ran=$(sed -nE 's/^Ran ([0-9]+) tests.*/\1/p' "$WORK/client")
    skipped=$(sed -nE 's/^OK \(skipped=([0-9]+)\)/\1/p' "$WORK/client")
    ((ran - skipped >= $1))
}

devlink_knows_the_card() {
    local card=pci/7572:02:00.0
    run_on a sh -c "devlink dev && devlink dev info $card && devlink dev param show $card name enable_roce &&
        ! devlink dev param show $card name other && ! devlink dev show pci/0000:00:00.0 && ! devlink dev reload $card" \
        >"$WORK/client" 2>&1 || return
    (($(grep -c '^pci/7572:0[12]:00.0$' "$WORK/client") == 2)) && grep -q 'driver urnic' "$WORK/client" &&
        grep -q 'cmode driverinit value true' "$WORK/client"
}

OPTIONS='--mlx5dv --devices 2' check 'devlink knows the card' devlink_knows_the_card
OPTIONS='--mlx5dv --netdev eth0 --raw' check "rdma-core's mlx5 tests" suite_passes 40
grep -E "\.\.\. skipped|^(Ran|OK|FAIL|ERROR|[a-zA-Z_.]*Error)" "$WORK/client"
finish
