#!/bin/bash
# --instance and --isolate, `urnic wait`, and the listeners and connections of `urnic stat`.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need rping ibv_rc_pingpong python3
isolate "$@" || true
begin_as_typed

# The job pings itself on port 7174 until it is told to stop. Meanwhile it runs what comes through its pipe.
start_job() {
    mkfifo "$WORK/$1.in"
    timeout "$LIMIT" urnic run --isolate -- bash -c 'rping -s -V >/dev/null & urnic wait --port 7174 || exit
        stdbuf -oL rping -c -V -v -a 127.0.0.1 >"$0" 2>&1 &
        echo "$URNIC_INSTANCE" >"$0.name"; read -r <"$0.in"; kill $(jobs -p)' "$WORK/$1" &
    children+=($!)
    until_true shows "$1" 'rdma-ping-5:' && until_true test -s "$WORK/$1.name"
}

has_grown() { (($(stat -c %s "$WORK/$1") > $2 + 1000)); }

two_jobs_share_a_port_and_no_fault() {
    start_job one && start_job two || return
    local one=(--instance "$(<"$WORK/one.name")") two=(--instance "$(<"$WORK/two.name")")
    stat_says 'len(processes) == 2 and [l["port"] for l in listeners] == [7174]' "${one[@]}" &&
        stat_says 'not processes and not listeners' &&
        urnic fault port-down "${one[@]}" && stat_says 'devices[0]["held_down"]' "${one[@]}" &&
        urnic fault fatal "${one[@]}" && until_true has_grown two "$(stat -c %s "$WORK/two")" &&
        stat_says 'not devices[0]["held_down"] and [q["state"] for p in processes for q in p["qps"]] == ["RTS"] * 2' "${two[@]}" &&
        stat_says '(sorted(c["port"] == 7174 for c in connections) == [False, True] and
            connections[0]["peer"]["port"] == connections[1]["port"] and all(c["qpn"] for c in connections))' "${two[@]}" &&
        prints '^listening +tcp +[0-9]+ all 0.0.0.0:7174$' urnic stat "${two[@]}" && shows client '^connected .* 127.0.0.1:7174 ' &&
        lacks two 'mismatch|error'
    local status=$?
    echo >"$WORK/one.in" && echo >"$WORK/two.in"
    return "$status"
}

a_name_joins_programs() {
    timeout "$LIMIT" urnic run --instance a -- rping -s -V -C 3 &
    URNIC_INSTANCE=a urnic wait --port any && ! urnic wait --port 7174 --timeout 0 &&
        ! urnic run --explain --instance b -- rping -c -C 3 -a 127.0.0.1 2>"$WORK/client" && shows client "your instance 'a'" &&
        URNIC_ISOLATE=1 urnic run --instance a -- rping -c -V -C 3 -a 127.0.0.1 && wait $! &&
        is 0 urnic run --instance b -- cat /sys/class/infiniband/urnic0/ports/1/hw_counters/rx_write_requests
}

children_stay_in_it() {
    URNIC_ISOLATE=yes urnic run -- sh -c 'test "${URNIC_INSTANCE:?}" = "$(urnic run -- printenv URNIC_INSTANCE)" -a \
        "$URNIC_INSTANCE" != "$(urnic run --isolate -- printenv URNIC_INSTANCE)"'
}

agent_of() { ss -Hxlp "src @urnic/$(id -u)/0/$1" | grep -oP 'pid=\K[0-9]+' | head -n 1 | grep .; }

outlives_its_agent() {
    timeout "$LIMIT" urnic run --instance c -- rping -s -V -C 3 &
    urnic wait --instance c --port 7174 && kill -9 "$(agent_of c)" && urnic wait --instance c --port 7174 &&
        urnic run --instance c -- rping -c -V -C 3 -a 127.0.0.1 && wait $!
}

waits_for_tcp() {
    timeout "$LIMIT" urnic run -- ibv_rc_pingpong -g 0 -n 5 &
    urnic wait --tcp --port 18515 && fails 1 'after 20ms; a TCP socket does' wait --port 18515 --timeout 20ms &&
        urnic run -- ibv_rc_pingpong -g 0 -n 5 127.0.0.1 && wait $!
}

check 'two isolated jobs use one port, and a fault stays in one' two_jobs_share_a_port_and_no_fault
check 'a name joins programs, and keeps others out' a_name_joins_programs
check "a job's children stay in its instance" children_stay_in_it
check 'an instance outlives its agent' outlives_its_agent
check 'wait --tcp' waits_for_tcp
check 'both --isolate and --instance' fails 2 'cannot go with --instance' run --isolate --instance a true
check 'a bad name' fails 2 'letters, digits' stat --instance a/b
check 'wait without a port' fails 2 'needs a port' wait
check 'a bad port' fails 2 '1 to 65535' wait --port 65536
check 'a bad timeout' fails 2 "'soon'" wait --port 1 --timeout soon
check 'an unknown group' fails 2 'no such group' agent --group no-such-group
finish
