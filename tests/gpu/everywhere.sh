#!/bin/bash
# Other suites, with all of their memory taken for a GPU's: every kind of QP, key and request goes by its copies.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin "$@"

# passes PROGRAM [PATTERN]
passes() {
    rm -f "$WORK/copies"
    # shellcheck disable=SC2016 # the inner shell expands it
    TEST_URNIC=$URNIC STANDIN_EVERYWHERE=$WORK/copies LIMIT=240 run_on a \
        sh -c 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"' "$BUILD/tests/standin/libcuda.so.1" "$BUILD/tests/$1" "${@:2}" &&
        shows copies '^[1-9][0-9]* copies'
}

suites=(verbs_services verbs_tags verbs_xrc verbs_offloads objects_requests)
[[ -z ${SOAK-} ]] || suites+=(verbs_qp verbs_extended verbs_transport verbs_order)
for OPTIONS in '' ${SOAK:+'--netdev lo' '--hostile=3'}; do
    for suite in "${suites[@]}"; do
        check "$suite $OPTIONS" passes "$suite"
    done
done
OPTIONS=--mlx5dv
check "DC, masked atomics, indirect keys and local copies" passes mlx5_requests
finish
