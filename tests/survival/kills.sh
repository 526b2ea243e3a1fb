#!/bin/bash
# Kills and stops random peers and the agent under load. KILL_ROUNDS says how often.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin "$@"
NAMESPACE=$(readlink /proc/self/ns/net)
JOB=$BUILD/tests/survival_job
LIMIT=3000
: "${KILL_ROUNDS:=20}"

# The one that listens in this network namespace, which only our programs can have started.
agent() { ss -Hxlp 'src @urnic/0/0' | grep -oP 'pid=\K[0-9]+' | head -n 1 | grep .; }

no_agent() { ! grep -q '@urnic/' /proc/net/unix; }

nothing_is_left() {
    no_agent && ! compgen -G "/dev/shm/urnic-0-${NAMESPACE//[^0-9]/}*" &&
        [[ -z $(pgrep --ns $$ --nslist net '^(urnic|survival_)') ]]
}

rounds() { wc -l <"$WORK/$1"; }
has_passed() { (($(rounds "$1") > $2)); }

# go_on LOG...: each of these jobs completes a round that begins after this call.
go_on() {
    local log
    for log; do
        until_true has_passed "$log" $(($(rounds "$log") + 1)) && ! grep -v '^round' "$WORK/$log" || return
    done
}

# has_cores PID: all of ours.
has_cores() { [[ $(grep Cpus_allowed: "/proc/$1/status") == $(grep Cpus_allowed: /proc/self/status) ]]; }

# The first job starts the agent, with few descriptors, one core and little priority.
limits_stay_with_their_job() {
    command_for a "$JOB" 7101
    : >"$WORK/server"
    prlimit --nofile=60 nice -n 7 chrt --batch 0 taskset -c "$(grep -oP 'Cpus_allowed_list:\s*\K[0-9]+' /proc/self/status)" \
        "${words[@]}" >"$WORK/server" 2>&1 &
    children+=($!) jobs+=($!)
    local pid
    until_true shows server round && pid=$(agent) && has_cores "$pid" && chrt -p "$pid" | grep SCHED_OTHER || return
    start_on a "$WORK/client" "$JOB" 7102
    jobs+=($!)
    go_on client server && pid=$(agent) && has_cores "$pid" && (($(ps -o ni= "$pid") == $(nice))) &&
        (($(prlimit --pid "$pid" --nofile -o SOFT --noheadings) == $(ulimit -Hn)))
}

# The first job has a PID namespace, as in a container, whose end kills the agent.
first_job_ends() {
    command_for a "$JOB" 7103
    : >"$WORK/first"
    unshare -pf --mount-proc --kill-child "${words[@]}" >"$WORK/first" 2>&1 &
    local first=$! pid
    children+=("$first")
    until_true shows first round && pid=$(agent) || return
    start_on a "$WORK/server" "$JOB" 7104
    jobs+=($!)
    start_on a "$WORK/client" "$JOB" 7105
    jobs+=($!)
    go_on server client && kill -9 "$first" && until_true is_replaced "$pid" && go_on server client
}

is_replaced() {
    local pid
    pid=$(agent) && ((pid != $1))
}

agents_die() {
    local pid
    for _ in $(seq "$KILL_ROUNDS"); do
        until_true agent >/dev/null && pid=$(agent) && kill -9 "$pid" && until_true is_replaced "$pid" &&
            go_on server client || return
    done
    echo "$KILL_ROUNDS agents were killed under two jobs, in $(rounds server) and $(rounds client) of their rounds"
}

two_jobs_go_on() { first_job_ends && agents_die; }

# with_jobs FUNCTION: it starts them on a host without an agent, and notes them in `jobs`.
with_jobs() {
    local jobs=() status=0 pid
    ! pid=$(agent) || kill "$pid"
    until_true no_agent && "$1" || status=1
    kill "${jobs[@]}" && wait "${jobs[@]}"
    return "$status"
}

# Where the host allows one copy, the blows must fall on such messages too.
survives_chaos() {
    run_on a "$BUILD/tests/survival_chaos" "$KILL_ROUNDS" "${KILL_SEED:-1}" | tee "$WORK/chaos" || return
    [[ $OPTIONS || $("$URNIC" doctor) != *'take one copy'* ]] || grep -q 'with [1-9][0-9]* MB' "$WORK/chaos"
}

shared_objects_survive() { KILL_ROUNDS=$KILL_ROUNDS run_on a "$BUILD/tests/survival_sharing"; }

check "the agent does not keep its first job's limits" with_jobs limits_stay_with_their_job
for OPTIONS in '' '--netdev lo'; do
    check "two jobs outlive their agents with '$OPTIONS'" with_jobs two_jobs_go_on
    grep rounds "$WORK/check"
    check "shared objects outlive $KILL_ROUNDS holders with '$OPTIONS'" shared_objects_survive
    check "$KILL_ROUNDS rounds with '$OPTIONS'" survives_chaos
    grep rounds "$WORK/check"
done
check 'no process, socket or file is left' until_true nothing_is_left
finish
