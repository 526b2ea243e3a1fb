#!/bin/bash
# `urnic why` accuses no healthy job, whether that is idle, slow or busy.
# shellcheck source=tests/why/lib.sh
source "$(dirname "$0")/lib.sh"

is_let_be() { start_job "$1" "${@:3}" && why_says "$HEALTHY and $2"; }

has_nobody() {
    why_says "$HEALTHY and not processes" && prints "^No program is using the instance 'typo'.*--instance" urnic why --instance typo &&
        exits 2 sh -c 'urnic why >/dev/full' &&
        fails 2 "takes --json.*'now'" why now
}

serves_by_tcp() { NO_RANKS=1 start_job outlives_tcp_client && until_true why_says 'len(processes) == 1' && why_says "$HEALTHY"; }

# is_only_listed CASE WORDS
is_only_listed() {
    is_let_be "$1" 'len(processes) == 2' &&
        until_true prints "^   CQ [0-9]+ of rank 1 .* holds 1 completion of QP 0x[0-9a-f]+, and $2" urnic why
}

is_idle() {
    rping -s -a 127.0.0.1 >"$WORK/job" 2>&1 &
    children+=($!)
    urnic wait --port any && prints '^Nothing is stuck in the device, which is idle' urnic why &&
        shows client "^   process $! \(rping on "
}

# measures PROGRAM OPTION...: perftest, in a lab for the sake of its TCP port. ON is the client's host.
measures() {
    "$@" -F -D 100 >"$WORK/job" 2>&1 &
    if [[ $* == *-R* ]]; then urnic wait --port 18515; else urnic wait --tcp --port 18515; fi || return
    urnic on "$ON" -- "$@" -F -D 100 node1 >>"$WORK/job" 2>&1 &
    until_true stat_says 'any(q["bytes_sent"] > 10000 for p in processes for q in p["qps"])' &&
        why_says "$HEALTHY and len(processes) == 2"
}

begin_or_call "$@"
need rping ib_send_bw
alone=(inside run --isolate --)
check_soon 'no program' "${alone[@]}" has_nobody
check_soon 'an idle server' "${alone[@]}" is_idle
check_soon 'a server that has outlived a client' "${alone[@]}" is_let_be outlives_client 'len(processes) == 1'
check_soon 'completions that wait for a rank with other work' "${alone[@]}" is_only_listed is_busy_elsewhere 'is not armed'
check_soon 'or that sleeps on another channel, as UCX does' "${alone[@]}" is_only_listed sleeps_on_other_channel 'has an unread event'
check_soon 'a server that listens on TCP' "${alone[@]}" serves_by_tcp
check_soon 'sends that are reaped lazily' "${alone[@]}" is_let_be reaps_sends_lazily 'len(processes) == 2'
check_soon 'a slow receiver' "${alone[@]}" is_let_be receives_slowly 'len(processes) == 2'
check_soon 'a ring that is polled in memory' inside run --isolate --mlx5dv -- is_let_be mlx5 'len(processes) == 2' consumes
wait
ON=node1 check 'ib_send_bw on one host' inside lab --hosts 1 -- measures ib_send_bw
ON=node2 check 'ib_write_bw between two, by rdma_cm' inside lab --hosts 2 -- measures ib_write_bw -R -q 4
finish_checks
