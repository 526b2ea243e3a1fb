#!/bin/bash
# Random verbs on both links at once, for RANDOM_SECONDS, from the seed RANDOM_SEED on.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin "$@"
LIMIT=$((${RANDOM_SECONDS:=2} + 200))

declare -A runs=()
for link in 'shared memory' network; do
    OPTIONS=$([[ $link == network ]] && echo '--netdev lo')
    start_on a "$WORK/$link" "$BUILD/tests/process_random_verbs" "$RANDOM_SECONDS" "${RANDOM_SEED:-1}"
    runs[$link]=$!
done
for link in "${!runs[@]}"; do
    check "$link" wait "${runs[$link]}"
    cat "$WORK/$link"
done
finish
