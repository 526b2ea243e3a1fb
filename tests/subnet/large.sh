#!/bin/bash
# OpenSM routes the largest lab, and says how long that has taken. For `make soak`.
# shellcheck source=tests/subnet/lib.sh
source "$(dirname "$0")/lib.sh"
export BEGAN=${BEGAN:-$EPOCHREALTIME}
enter_subnet --hosts 250 --topology leaf-spine:10,4
awk "BEGIN { printf \"routed after %.1f s\n\", $EPOCHREALTIME - $BEGAN }"

all_are_active() { iblinkinfo -l >"$WORK/server" && (($(grep -c 'Active/' "$WORK/server") == 2 * (250 + 40))); }
lists_all_paths() { urnic on 200 -- saquery -t 60000 -p >"$WORK/paths" && (($(grep -c PathRecord "$WORK/paths") == 264 * 264)); }

check 'every link is active' all_are_active
check 'the last host reaches the first' pings 250 node1
check 'the table of all paths comes whole' lists_all_paths
finish
