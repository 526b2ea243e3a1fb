#!/bin/bash
# 100 processes, all to all, where they and the agent may have 1,024 descriptors each.
# MESH_BYTES is the size of the messages.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin "$@"
ulimit -n 1024

for OPTIONS in '' '--netdev lo'; do
    LIMIT=200 check "100 processes with '$OPTIONS'" run_on a "$BUILD/tests/process_mesh" 100 "${MESH_BYTES:-2000}"
    cat "$WORK/check"
done
finish
