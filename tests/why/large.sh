#!/bin/bash
# For `make soak`: large jobs get the right answer. It prints how long that took, and does not judge it.
# shellcheck source=tests/why/lib.sh
source "$(dirname "$0")/lib.sh"

# answers 'PROGRAM [ARGUMENT]' EXPRESSION
answers() {
    local TIMEFORMAT='%R s'
    # shellcheck disable=SC2086 # it may have an argument
    PATIENCE=120 start_job $1 && until_true why_says "$2" || return
    for _ in 1 2 3; do { time urnic why >"$WORK/text"; } 2>&1; done | xargs echo '    urnic why took' >&3
    (($(wc -l <"$WORK/text") < 20))
}

begin_or_call "$@"
exec 3>&1
lab=(inside lab --hosts 64 --)
WORLD_SIZE=64 check 'a chain through 64 hosts' "${lab[@]}" answers chain 'chain == list(range(64))'
WORLD_SIZE=64 check 'a cycle of 64 hosts that spin' "${lab[@]}" answers 'cycle spinning' 'first.get("cause") == "cycle" and len(chain) == 64'
WORLD_SIZE=64 QPS=10080 check '64 hosts with 10,080 QPs' "${lab[@]}" answers is_crowded 'first.get("cause") == "stopped" and len(chain) == 64'
QPS=10000 NOBODY_STOPS=1 check '10,000 QPs on one host' inside run --isolate -- answers is_crowded 'first.get("count") == 5000'
finish
