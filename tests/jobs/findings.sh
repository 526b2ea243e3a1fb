#!/bin/bash
# --log, --check=KIND and --error-exitcode; and the job of docs/ci.md, as it is written there.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need cc ip ibv_devinfo ibv_rc_pingpong rping
isolate "$@" || true
begin_as_typed
LEAKY=$BUILD/tests/jobs_leaky
export TMPDIR=$WORK
cd "$WORK" || exit

a_daemon_logs() {
    exits 0 urnic run --check --explain --log log -- "$LEAKY" daemon && [[ ! -s client ]] &&
        shows log '^urnic: CQ size refused.*\[.*: jobs_leaky, pid [0-9]+\]$' && shows log '^urnic: check: PD.*leaked at exit'
}

kinds_are_picked() {
    prints leaked urnic run --check=event,leak "$LEAKY" && exits 0 urnic run --check=no-leak --error-exitcode 9 "$LEAKY" &&
        lacks client leaked && exits 0 urnic run --check=buffer --check=event "$LEAKY" && lacks client leaked
}

# signs WHO VARIABLE...
signs() {
    prints "^urnic: CQ size refused.* \[$1: jobs_leaky, pid [0-9]+\]\$" \
        env "${@:2}" unshare -Uru sh -c 'hostname alpha && exec urnic run --explain --isolate "$0"' "$LEAKY"
}

lines_name_host_and_rank() {
    signs alpha RANK=5 && signs 'rank 0 on alpha' OMPI_COMM_WORLD_RANK=0 && signs 'rank 2 on alpha' PMI_RANK=2 SLURM_PROCID=1 &&
        signs 'rank 7 on alpha' RANK=7 LOCAL_RANK=1 PMIX_RANK=0 && signs 'rank 3 on alpha' RANK=3 WORLD_SIZE=4 && signs alpha PMI_RANK=x
}

an_unused_device_fails_the_job() {
    exits 9 urnic run --error-exitcode 9 -- true && shows client 'check: no process of the job used the device' &&
        exits 9 urnic run --error-exitcode 9 -- ibv_devinfo && exits 9 urnic run --error-exitcode 9 -- env -u LD_PRELOAD sh -c '"$0"; true' "$LEAKY" &&
        exits 9 urnic run --error-exitcode 9 -- urnic doctor &&
        exits 0 urnic run --error-exitcode 9 --check=no-unused -- true && exits 5 urnic run --error-exitcode 9 -- sh -c 'exit 5' &&
        exits 0 urnic run --error-exitcode 9 -- sh -c 'URNIC_CHECK=0 URNIC_ERROR_EXITCODE=0 "$0"' "$LEAKY"
}

idle_rails_fail_the_lab() {
    exits 9 urnic lab --hosts 2 --error-exitcode 9 -- "$LEAKY" clean && shows client 'check: no RoCE traffic crossed any rail' &&
        exits 9 urnic run --error-exitcode 9 -- sh -c 'urnic lab --hosts 2 -- "$0" clean; true' "$LEAKY" &&
        exits 9 urnic lab --hosts 2 --error-exitcode 9 --check=rails -- sh -c '! rping -c -a node2' && shows client 'check: no RoCE' &&
        exits 0 urnic lab --hosts 2 --error-exitcode 9 --check=no-rails -- "$LEAKY" clean &&
        exits 0 urnic lab --hosts 1 --error-exitcode 9 -- "$LEAKY" clean && exits 9 urnic lab --hosts 1 --error-exitcode 9 -- true &&
        exits 0 urnic lab --hosts 2 --error-exitcode 9 --check=no-leak -- sh -c \
            'urnic on node2 -- ibv_rc_pingpong -g 0 -n 1 & urnic wait --tcp --port 18515 && ibv_rc_pingpong -g 0 -n 1 node2 && wait $!'
}

# The library leaks a CQ, and makes a mistake that names no place. The program leaks a PD.
a_library_is_suppressed() {
    local run=(urnic run --error-exitcode 9) careless=("$LEAKY" library "$BUILD/tests/libcareless.so")
    exits 9 "${run[@]}" "${careless[@]}" && shows client 'check: CQ.*libcareless.*leaked' && shows client 'fails on a card' &&
        exits 9 "${run[@]}" --suppress libcareless "${careless[@]}" && shows client 'check: PD' && lacks client 'check: CQ|fails on a card' &&
        exits 9 "${run[@]}" --suppress 'Leak: /lib/libcareless.so, jobs_leaky' "${careless[@]}" && lacks client leaked &&
        exits 0 "${run[@]}" --suppress careless --suppress leak:jobs_leaky "${careless[@]}" && lacks client urnic: &&
        cp "$LEAKY" 'my prog' && exits 0 "${run[@]}" --suppress 'leak:my prog' './my prog' &&
        exits 9 "${run[@]}" --suppress 'leak:my frog' './my prog' &&
        exits 9 "${run[@]}" --suppress event:careless,areless,jobs_leaky "${careless[@]}" && shows client 'check: CQ'
}

fails_by_its_variable() (
    eval "$(urnic env --error-exitcode 9)"
    exits 9 "$LEAKY" && shows client 'done$' && exits 0 "$LEAKY" clean
)

passes_signals_on() {
    rm -f ready
    urnic run --error-exitcode 9 -- sh -c 'trap "exit 7" TERM; : >ready; while :; do sleep 0.02; done' &
    until_true test -e ready && kill $! && exits 7 wait $! &&
        exits 137 urnic run --error-exitcode 9 -- sh -c 'kill -9 $$' && no_file_is_left
}

no_file_is_left() { ! ls urnic-findings-*; }

is_killed() {
    rm -f ready
    setsid urnic run --error-exitcode 9 -- sh -c ': >ready; exec sleep 60' &
    until_true test -e ready && ls urnic-findings-* && kill -9 -- "-$!" && until_true no_file_is_left
}

# block N: the Nth block of shell in that section.
block() {
    awk -v n="$1" '/^## / { on = $0 == "## A whole job" } on && /^```/ { inside = $0 == "```sh" && ++seen == n; next } inside' \
        "$TESTS/../docs/ci.md"
}

the_documented_job() {
    mkdir -p job/examples && cd job && cp "$TESTS/../examples/hello.c" examples && block 1 >job.sh && block 2 >step.sh &&
        exits 0 timeout "$LIMIT" bash -e step.sh && shows client '^received "hello over RDMA": success' || return
    # Only the server fails, after its message has come.
    sed -i 's/return wc.status != IBV_WC_SUCCESS;/return argc == 1 ? 7 : 0;/' examples/hello.c &&
        exits 7 timeout "$LIMIT" bash -e step.sh && cp "$TESTS/../examples/hello.c" examples || return
    # The same program with a leak still succeeds by itself. The client's finding ends the job, maybe before its server.
    sed -i /rdma_dereg_mr/d examples/hello.c && exits 99 timeout "$LIMIT" bash -e step.sh &&
        until_true shows client '^received "hello over RDMA": success' && grep 'check: .*ibv_reg_mr.*leaked' urnic.log
}

check "the log has a daemon's lines" a_daemon_logs
check '--check picks kinds' kinds_are_picked
check 'a finding sets the status' exits 9 urnic run --error-exitcode 9 "$LEAKY"
check 'the option wins over a variable that turns checks off' exits 9 env URNIC_CHECK=0 urnic run --error-exitcode 9 "$LEAKY"
check 'without one, the status is the program'\''s' exits 3 urnic run --error-exitcode 9 -- sh -c '"$0" clean; exit 3' "$LEAKY"
check 'a child fails the job, however it ends' exits 9 urnic run --error-exitcode 9 -- sh -c '"$0" abrupt; true' "$LEAKY"
check 'the variable alone fails the program, and its output is kept' fails_by_its_variable
check 'the launcher passes signals on, and leaves no file' passes_signals_on
check 'nor does it when its process group is killed' is_killed
check 'a line names its host and rank' lines_name_host_and_rank
check 'a job that never uses the device fails' an_unused_device_fails_the_job
check 'so does a lab whose rails carry nothing' idle_rails_fail_the_lab
check "--suppress hides one library's findings" a_library_is_suppressed
check 'an unknown kind to suppress' fails 2 "'leek:torch'.* leak" run --suppress leek:torch true
check 'an unknown kind' fails 2 "'leek'.* leak" run --check=leek true
check 'a bad status' fails 2 '1 to 255' run --error-exitcode 256 true
check 'a log that cannot be written' fails 125 'cannot write the log' run --log no/such/file true
check 'the job of docs/ci.md passes, and fails with its server or on a finding' the_documented_job
finish
