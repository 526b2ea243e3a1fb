#!/bin/bash
# Programs that change their user, or have real-time priority. Both take root.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
((EUID == 0)) || { echo "skipped: it needs root"; exit 77; }
[[ ${URNIC_ISOLATED-} ]] || URNIC_ISOLATED=1 exec unshare -n "$0"
begin "$@"

for OPTIONS in '' '--netdev lo'; do
    CAPABILITY=setuid,+setgid check "after setuid, with '$OPTIONS'" run_on a "$BUILD/tests/process_tenant" setuid
    CAPABILITY=sys_nice check "a pinned real-time thread, with '$OPTIONS'" run_on a "$BUILD/tests/process_tenant" real-time
done
OPTIONS=--strict CAPABILITY=setuid,+setgid check 'with --strict, a change of user ends the use of a channel, and not of a context' \
    run_on a "$BUILD/tests/process_tenant" setuid-refused
OPTIONS=--strict CAPABILITY=ipc_lock check 'CAP_IPC_LOCK lifts the limit on pinned memory' \
    run_on a prlimit --memlock=0:0 "$BUILD/tests/process_tenant" plain
finish
