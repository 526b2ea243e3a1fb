#!/bin/bash
# run_on_link.sh local|udp PROGRAM: runs a behaviour test with its traffic on that link.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/lib.sh"

if [[ $1 == udp ]]; then
    begin "$@"
    OPTIONS='--netdev lo'
else
    begin_anywhere "$@"
fi
TEST_LINK=$1 LIMIT=240 LEAKS=1 run_on a "${@:2}"
