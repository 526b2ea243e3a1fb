#!/bin/bash
# patience.sh host|lab|gdb: a peer that is busy or stopped costs no retry, and one that cannot answer still does.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
SUBJECT=$BUILD/tests/jobs_patience

# scene NAME [PEER-COMMAND]...
scene() { run_on a "$SUBJECT" "$@"; }

on_one_host() {
    local name OPTIONS
    for OPTIONS in '' --hostile=3 '--fault duplicate=1%'; do
        for name in crowd stopped stopped-midway deaf; do
            check "$name${OPTIONS:+ with $OPTIONS}" scene "$name"
        done
    done
    OPTIONS=''
    check 'stopped, with a capture at the peer alone' scene stopped-midway env "URNIC_CAPTURE=$WORK/capture"
    MISHAP='kill -9 $PEER' check 'a stopped peer that is killed' scene mishap
    OPTIONS='--fault loss=100%@read' check 'injected loss' scene lost
}

across() { timeout "$LIMIT" "$SUBJECT" "$1" urnic on "${2:-node2}" --; }

# ends_with COMMAND [HOST]: the requests to a stopped peer fail after that.
ends_with() { MISHAP=$1 PAUSE=0.1 across mishap "${@:2}" && urnic fault heal; }

in_a_lab() {
    check crowd across crowd
    PAUSE=1.5 check stopped across stopped
    URNIC_RAW=1 check 'stopped, with --raw' across stopped
    check 'a QP that does not answer' across deaf
    check 'a stopped peer that is killed' ends_with 'kill -9 $PEER'
    check 'a cut link' ends_with 'urnic fault link-down node2'
    check 'a partition' ends_with 'urnic fault partition node1 node2'
    check 'a port that is down' ends_with 'urnic fault port-down --host node3 &' node3
    check 'a firewall' ends_with 'urnic on node4 -- nft "add table ip t; add chain ip t c { type filter hook input priority 0; policy drop; }"' node4
    URNIC_FAULT=loss=100%@read check 'injected loss' across lost
    urnic fault link node2 rate=2g
    check 'stopped midway, on a link with a rate' across stopped-midway
}

# Between two plain hosts nobody speaks for a stopped process, so only its own threads can answer.
debugs() {
    local -x AT_BREAKPOINT=$WORK/stopped
    CAPABILITY=sys_admin,+sys_ptrace scene debugged nsenter -t "${host_pid[b]}" -n gdb -q -nx -batch -ix "$TESTS/../packaging/urnic.gdb" \
        -ex 'break place_for_a_breakpoint' -ex run "$@" \
        -ex 'shell touch "$AT_BREAKPOINT"; while [ -e "$AT_BREAKPOINT" ]; do sleep 0.05; done' -ex kill --args
}

# says COMMAND: to the gdb of the next function, which has answered once the marker is there.
says() { : >"$WORK/client" && printf '%s\necho marker\\n\n' "$1" >&"$to_gdb" && until_true shows client marker; }
only_ours_run() { says 'info threads' && (($(grep -c '"urnic.*(running)' "$WORK/client") == 2)) && lacks client 'asyncwatch.*\(running'; }

# As after attaching, which Yama may forbid here.
resumes_after_interrupt() {
    local to_gdb status=0
    exec {to_gdb}> >(run_on a gdb -q -nx -ix "$TESTS/../packaging/urnic.gdb" --args ibv_asyncwatch >>"$WORK/client" 2>&1)
    says 'set width 0' && says 'run &' && until_true stat_says 'processes' && says 'interrupt -a' && until_true only_ours_run || status=1
    echo kill >&"$to_gdb"
    exec {to_gdb}>&-
    return "$status"
}

case $1 in
    host)
        begin_anywhere "$@"
        on_one_host
        ;;
    lab)
        need ip nft
        begin_as_typed
        [[ -e /dev/.lab ]] || { timeout -k 2 300 urnic lab --hosts 4 -- "$BASH" "$0" lab; exit; }
        in_a_lab
        ;;
    gdb)
        need gdb ibv_asyncwatch python3
        begin "$@"
        two_hosts 1500
        use ipv4
        check 'the card answers at a breakpoint' debugs
        check 'its threads go on after all are interrupted' resumes_after_interrupt
        ;;
esac
finish
