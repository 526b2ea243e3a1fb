#!/bin/bash
# The file of --trace: shared by jobs, bounded, sound whatever the names are, and there after a kill.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/trace/lib.sh
source "$(dirname "$0")/lib.sh"
need rping
isolate "$@" || true
begin_as_typed
SUBJECT=$BUILD/tests/trace_subject
cd "$WORK" || exit

is_tidy() { [[ ! -e trace.json.parts ]]; }

two_jobs_share_it() {
    urnic run --trace trace.json -- sh -c 'cd / && exec rping -s -C 3 -a 127.0.0.1' &
    urnic wait --port 7174 && urnic run --trace ./trace.json -- rping -c -C 3 -a 127.0.0.1 && wait $! && is_tidy &&
        trace_says 'len(processes) == 2 and marked["ADDR_RESOLVED"] == marked["CONNECT_REQUEST"] == 1 and marked["ESTABLISHED"] == 2' \
            '[r.name for r in requests] == ["SEND", "READ", "SEND", "SEND", "WRITE", "SEND"] * 3' \
            'all(map(is_delivered_once, requests))' &&
        urnic run --trace trace.json true && trace_says 'not events'
}

names_stay_text() {
    local host=$'h"\\\001\377' name=$'a"b\\c\n\033\177\303\251\377\355\240\200%s'
    RANK=4 WORLD_SIZE=5 unshare -u python3 -c 'import os, socket, sys; socket.sethostname(os.fsencode(sys.argv[1])); os.execvp("urnic", sys.argv[2:])' \
        "$host" urnic run --trace trace.json -- bash -c 'exec -a "$0" "$1" datagrams' "$name" "$SUBJECT" &&
        trace_says 'list(processes.values()) == ["rank 4 on h\"\\\x01\xff: a\"b\\c\n\x1b\x7f\xe9\xff\xed\xa0\x80%s"]' \
            'requests[0].args["peer"].endswith(requests[0].process)'
}

has_the_hang() {
    trace_says '[r.args["status"] for r in requests] == ["success", "unfinished"] and "waits for a receive" in requests[1].phases'
}

# start_hang COMMAND...: in a process group of its own, as $!.
start_hang() {
    : >hang.log
    setsid "$@" --trace trace.json -- "$SUBJECT" hang >hang.log 2>&1 &
    until_true shows hang.log 'hangs as'
}

the_program_is_killed() {
    start_hang urnic run && trace_says 'not events' && urnic trace trace.json && has_the_hang && rm trace.json &&
        kill -9 "$(awk '/hangs as/ { print $3 }' hang.log)" && exits 137 wait $! && has_the_hang && is_tidy
}

# everything_is_killed COMMAND...
everything_is_killed() { start_hang "$@" && kill -9 -- "-$!" && until_true has_the_hang && until_true is_tidy; }

the_time_is_over() {
    exits 124 urnic run --timeout 100ms --trace trace.json -- sh -c 'rm trace.json; exec sleep 60' && is_tidy && trace_says True
}

the_oldest_events_are_dropped() {
    exits 0 urnic run --trace trace.json --trace-buffer 1 -- "$SUBJECT" flood && shows client 'lacks the [0-9]+ oldest events' &&
        trace_says 'dropped > 30000 and marks and marked["earlier events were dropped"] == 1' \
            '1000 < len(requests) < 5000 and requests[-1].effects[0].args["bytes"] == 77'
}

by_the_variable() (
    eval "$(urnic env --trace trace.json)"
    "$SUBJECT" datagrams && "$SUBJECT" datagrams && urnic trace trace.json && is_tidy && trace_says 'len(requests) == 6'
)

without_room() (
    ulimit -f 100
    exits 0 urnic run --trace trace.json -- "$SUBJECT" datagrams && shows client 'cannot record a trace.*File too large'
)

other_files_are_spared() {
    echo '{"traceEvents":[]}' >precious && fails 125 'is no trace' run --trace precious true && grep -q traceEvents precious &&
        : >empty && urnic run --trace empty true && urnic run --trace empty true &&
        exits 125 urnic run --trace late -- sh -c 'echo mine >late' && is mine cat late
}

faults_on_links_are_marked() {
    urnic lab --hosts 2 --trace trace.json -- sh -ec 'urnic fault link node2 delay=1 ms loss=1%; urnic fault rules delay=1 ms, loss = 1% seed=1
        urnic fault partition node1 node2; urnic fault heal; urnic fault crash node2' &&
        trace_says 'all(marked["fault: " + name] == 1 for name in ("link", "rules", "partition", "heal", "crash"))'
}

check 'a file that is no trace is not replaced' other_files_are_spared
check "a lab's faults are marked, and may have spaces" faults_on_links_are_marked
check 'two jobs share a file, and a later one starts afresh' two_jobs_share_it
check 'any bytes in a name stay text' names_stay_text
check 'a running job can be looked at, and a killed program leaves its trace' the_program_is_killed
check 'so does a job that is killed with urnic' everything_is_killed urnic run
check 'and a lab' everything_is_killed urnic lab --hosts 1
check 'and one whose time is over' the_time_is_over
check 'a full buffer drops the oldest events, and counts them' the_oldest_events_are_dropped
check 'urnic trace writes the file for programs that have only the variable' by_the_variable
check 'a program goes on without room for its trace' without_room
check 'a directory that is not there' fails 125 'cannot write the trace' run --trace no/such.json true
check 'a device in place of a file' fails 125 'not a regular file' run --trace /dev/null true
check 'a trace that nobody has recorded' fails 1 'no job has recorded' trace other.json
finish
