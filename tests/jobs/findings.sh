#!/bin/bash
# --log, --check=KIND and --error-exitcode; and the job of docs/ci.md, as it is written there.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need cc
isolate "$@" || true
begin_as_typed
LEAKY=$BUILD/tests/jobs_leaky
export TMPDIR=$WORK
cd "$WORK" || exit

a_daemon_logs() {
    exits 0 urnic run --check --explain --log log -- "$LEAKY" daemon && [[ ! -s client ]] &&
        shows log '^urnic: CQ size refused.*\[jobs_leaky, pid [0-9]+\]$' && shows log '^urnic: check: PD.*leaked at exit'
}

kinds_are_picked() {
    prints leaked urnic run --check=event,leak "$LEAKY" && exits 0 urnic run --check=no-leak --error-exitcode 9 "$LEAKY" &&
        lacks client leaked && exits 0 urnic run --check=buffer --check=event "$LEAKY" && lacks client leaked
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
    # The same program with a leak still succeeds by itself.
    sed -i /rdma_dereg_mr/d examples/hello.c && exits 99 timeout "$LIMIT" bash -e step.sh &&
        shows client '^received "hello over RDMA": success' && grep 'check: .*ibv_reg_mr.*leaked' urnic.log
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
check 'an unknown kind' fails 2 "'leek'.* leak" run --check=leek true
check 'a bad status' fails 2 '1 to 255' run --error-exitcode 256 true
check 'a log that cannot be written' fails 125 'cannot write the log' run --log no/such/file true
check 'the job of docs/ci.md passes, and fails with its server or on a finding' the_documented_job
finish
