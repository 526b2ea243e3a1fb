#!/bin/bash
# Kills and stops random peers and the agent under load. KILL_ROUNDS says how often.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin "$@"
NAMESPACE=$(readlink /proc/self/ns/net)

nothing_is_left() {
    ! grep -q '@urnic/' /proc/net/unix && ! compgen -G "/dev/shm/urnic-0-${NAMESPACE//[^0-9]/}*" &&
        [[ -z $(pgrep --ns $$ --nslist net '^(urnic|survival_chaos)$') ]]
}

for OPTIONS in '' '--netdev lo'; do
    LIMIT=3000 check "${KILL_ROUNDS:=20} rounds with '$OPTIONS'" run_on a "$BUILD/tests/survival_chaos" "$KILL_ROUNDS" "${KILL_SEED:-1}"
    grep rounds "$WORK/check"
done
check 'no process, socket or file is left' until_true nothing_is_left
finish
