#!/bin/bash
# rdma-core's own Python suite, unpatched, without the vendors' files.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
SUITE=/usr/share/doc/rdma-core/tests
[[ -d $SUITE ]] || skip "python3-pyverbs is not installed, or without its documentation"
begin "$@"
two_hosts 9000

cp -r "$SUITE" "$WORK/"
gunzip -q "$WORK"/tests/*.gz
rm -f "$WORK"/tests/test_{mlx5,efa,cuda}*

suite_passes() {
    LIMIT=400 run_on a /usr/bin/python3 "$WORK/tests/run_tests.py" -v --dev urnic0 "${@:2}" >"$WORK/client" 2>&1 || return
    cp "$WORK/client" "$WORK/kept"
    local ran skipped
    ran=$(sed -nE 's/^Ran ([0-9]+) tests.*/\1/p' "$WORK/client")
    skipped=$(sed -nE 's/^OK \(skipped=([0-9]+)\)/\1/p' "$WORK/client")
    ((ran - skipped >= $1))
}

OPTIONS='--netdev eth0 --raw' check 'its raw packet QPs and flows' suite_passes 15 -k raw_qp -k flow_traffic -k rss
check 'none of those is skipped' sh -c "! grep -F '... skipped' '$WORK/kept'"
# These figures are without --raw, for Debian 12's version 44 and Debian 13's version 56.
version=$(dpkg-query -Wf '${Version}' rdma-core)
check "rdma-core's suite" suite_passes $((${version%%.*} < 56 ? 146 : 157))
grep -E "\.\.\. skipped|^(Ran|OK|FAIL|ERROR|[a-zA-Z_.]*Error)" "$WORK/client"
finish
