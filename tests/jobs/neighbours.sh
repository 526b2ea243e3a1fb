#!/bin/bash
# One job never holds up another: not by being stopped, by being large, or by what it leaves behind.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ibv_devinfo rping ss
isolate "$@" || true
begin_as_typed

# agent_of INSTANCE, which is empty for the default one
agent_of() { ss -Hxlp "src @urnic/$(id -u)/0${1:+/$1}" | grep -oP 'pid=\K[0-9]+' | head -n 1 | grep .; }

# The agent has as many lanes as fit in a file, here about 20.
few_lanes() (ulimit -f 500000 && timeout "$LIMIT" urnic run --isolate -- "$BUILD/tests/jobs_lanes")

stop_an_agent() {
    urnic agent --instance "$1" &
    children+=($!)
    until_true agent_of "$1" && kill -STOP $!
}

past_a_stopped_agent() { stop_an_agent one && prints PORT_ACTIVE timeout "$LIMIT" urnic run --instance one -- ibv_devinfo; }

# From a PID namespace no signal reaches it, just as none thaws a paused container.
meet_a_frozen_agent() {
    stop_an_agent two
    local agent=$!
    timeout "$LIMIT" unshare -pf urnic run --instance two -- ibv_devinfo >"$WORK/frozen" 2>&1
    echo "status $?" >>"$WORK/frozen"
    kill -CONT "$agent" && kill "$agent"
}

was_told() { wait "$1" && shows frozen 'the agent has not answered.*--isolate' && shows frozen '^status 125$'; }

# In a /dev/shm of its own. A running job's files stay, and so does a directory that only has such a name.
sweeps() {
    mount -t tmpfs none /dev/shm && mkdir /dev/shm/urnic-master || return
    urnic run --instance stays -- sh -c 'cd /sys/class/infiniband && : >"$0" && exec sleep 60' "$WORK/staying" &
    until_true test -e "$WORK/staying" && unshare -pf urnic run --instance gone -- ls /sys/class/infiniband/urnic0 &&
        compgen -G '/dev/shm/urnic-*-gone' && urnic run --instance later -- ls /sys/class/infiniband/urnic0 &&
        ! compgen -G '/dev/shm/urnic-*-gone' && compgen -G '/dev/shm/urnic-*-stays' && test -d /dev/shm/urnic-master
    local status=$?
    kill $!
    return "$status"
}

none_in_flight() { ! cat /proc/[0-9]*/fdinfo/* 2>/dev/null | grep -E '^scm_fds:\s*[1-9]' >/dev/null && grep -q scm_fds /proc/"$(agent_of '')"/fdinfo/*; }

# In a lab. The listener's socket must outlive two agents.
keeps_no_descriptors_in_flight() {
    timeout "$LIMIT" rping -s -V -C 3 &
    urnic wait --port 7174 && until_true none_in_flight || return
    for _ in 1 2; do
        kill -9 "$(agent_of '')" && urnic wait --port 7174 || return
    done
    urnic on node2 -- timeout "$LIMIT" rping -c -V -C 3 -a node1 && wait $! && until_true none_in_flight
}

if [[ ${1-} ]]; then
    "$1"
    exit
fi
meet_a_frozen_agent &
meeting=$!
check 'a stopped process does not use up the lanes' few_lanes
check 'a stopped agent is made to continue' past_a_stopped_agent
check "the files of a job that ended with its PID namespace" unshare -m "$BASH" "$0" sweeps
check 'a lab keeps no descriptors in flight, and outlives its agents' \
    timeout -k 2 120 urnic lab --hosts 3 --rails 2 -- "$BASH" "$0" keeps_no_descriptors_in_flight
check 'an agent that stays silent is named' was_told "$meeting"
finish
