#!/bin/bash
# --timeout prints the report, ends all of the job and nothing else, and exits with 124.
# shellcheck source=tests/why/lib.sh
source "$(dirname "$0")/lib.sh"

# reports run|lab OPTION...: the job may be slow to get stuck, so its time doubles until it has been.
reports() {
    local seconds
    for seconds in 1 2 4 8 16; do
        timeout -k 2 100 urnic "$@" --timeout "$seconds" -- "$HANGS/no_receive" >"$WORK/server" 2>"$WORK/client"
        (($? == 124)) && shows client "^urnic: the job has not ended within --timeout of $seconds s" && lacks server stuck || return
        shows client '^1\. Rank 1 \(no_receive, .* has posted no receive' && return
    done
    return 1
}

# One child is a daemon that ignores SIGTERM, and one is stopped. The pipe closes with the last.
ends_everything() {
    # shellcheck disable=SC2016 # the inner shell expands it
    urnic run --isolate --timeout 0.5 -- sh -c '(trap "" TERM; setsid sleep 600 &); sh -c "kill -STOP \$\$" & sleep 600' |
        timeout 60 cat
    [[ ${PIPESTATUS[*]} == '124 0' ]]
}

# Another job of the instance, and a child that the shell had before it became urnic.
spares_others() {
    local instance=(--instance "timeout-$$") status=0 elder
    urnic run "${instance[@]}" -- rping -s -a 127.0.0.1 >"$WORK/job" 2>&1 &
    urnic wait "${instance[@]}" --port any || status=1
    # shellcheck disable=SC2016 # the inner shell expands them
    exits 124 sh -c 'sleep 600 & echo $! >"$0"; exec urnic run "$@" --timeout 100ms -- sleep 60' "$WORK/pid" "${instance[@]}" || status=1
    elder=$(<"$WORK/pid")
    stat_says 'len(listeners) == 1' "${instance[@]}" && grep -q '^State:.[SR]' "/proc/$elder/status" || status=1
    kill "$elder" $!
    return "$status"
}

passes_signals_on() {
    # shellcheck disable=SC2016 # the inner shell expands it
    urnic run --isolate --timeout 1h -- sh -c 'trap "exit 5" TERM; : >"$0"; while :; do sleep 0.1; done' "$WORK/up" &
    until_true test -e "$WORK/up" && kill $!
    wait $!
    (($? == 5))
}

begin_or_call "$@"
need rping
check_soon 'run prints the report' reports run --isolate
check_soon 'lab prints the report' reports lab --hosts 2
check_soon 'no process of the job is left' ends_everything
check_soon 'no other process is ended' spares_others
check_soon 'signals reach the program' passes_signals_on
check_soon 'a job that ends in time keeps its status' exits 3 urnic run --isolate --timeout ' 10 MIN' -- sh -c 'exit 3'
check_soon 'so does a lab' exits 3 urnic lab --hosts 1 --timeout=10m -- sh -c 'exit 3'
check_soon '0 is no limit' urnic run --isolate --timeout 0 -- sleep 0.1
check_soon 'the variable works' exits 124 env URNIC_TIMEOUT=100ms urnic run --isolate -- sleep 600
check_soon 'the job does not inherit it' exits 1 env URNIC_TIMEOUT=1h urnic run --isolate -- printenv URNIC_TIMEOUT
check_soon 'it wins over --error-exitcode' exits 124 urnic run --isolate --error-exitcode 9 --timeout 100ms -- sleep 60
check_soon 'also in a lab' exits 124 urnic lab --hosts 2 --error-exitcode 9 --timeout 100ms -- sleep 60
check_soon 'a bad time' fails 2 "--timeout cannot be 'soon'" run --timeout soon -- true
finish_checks
