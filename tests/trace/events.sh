#!/bin/bash
# events.sh local|udp: what a trace shows of each kind of request, wait and fault.
# shellcheck source=tests/trace/lib.sh
source "$(dirname "$0")/lib.sh"
link=$1
begin "$@"

# traced SUBJECT [OPTION]...
traced() {
    rm -rf "$WORK"/trace.json*
    env URNIC_TRACE="$WORK/trace.json" "${@:2}" "$TESTS/run_on_link.sh" "$link" "$BUILD/tests/trace_subject" "$1" &&
        [[ ! -e $WORK/trace.json.parts ]]
}

operations() {
    traced operations && trace_says 'not dropped and all(map(is_delivered_once, requests))' \
        '[(r.name, r.args["bytes"], r.effects[0].name) for r in requests] == [("SEND", 8, "receive"), ("SEND", 9, "receive"),
            ("SEND", 1 << 20, "receive"), ("WRITE", 10, "incoming WRITE"), ("READ", 1 << 20, "incoming READ"),
            ("FETCH_AND_ADD", 8, "incoming FETCH_AND_ADD")]' \
        '[r.args.get("completion") for r in requests] == [None, None, None, "unsignalled", None, None]' \
        'all(r.args["wr_id"] == "0x7" and r.args["bytes"] == r.causes[0].args["bytes"] and "unpolled" in r.phases for r in receives)' \
        'all(marked[state] == 2 for state in ("INIT", "RTR", "RTS"))'
}

a_chain() {
    traced chain && trace_says 'all(map(is_delivered_once, requests)) and all(r.args["status"] == "success" for r in requests)' \
        'sorted((r.args["bytes"], r.effects[0].args["bytes"], r.args.get("completion")) for r in requests[1:]) ==
            [(n, n, "unsignalled" if n % 2 else None) for n in range(1, 9)]'
}

datagrams() {
    traced datagrams && trace_says 'len(requests) == len(receives) == 3 and all(map(is_delivered_once, requests))' \
        'all(" UD sends" in r.row for r in requests)'
}

a_late_receive() {
    traced late_receive && trace_says 'len(requests) == 1 and is_delivered_once(requests[0]) and marked["no receive is posted"] == 1' \
        'requests[0].phases["waits for a receive"].end == receives[0].start'
}

losses() {
    traced operations URNIC_FAULT=loss=1st@send,duplicate=1st@write,seed=1 &&
        trace_says 'len(requests) == 6 and all(map(is_delivered_once, requests)) and requests[0].args["resends"]' \
            'marked["fault: loss"] == marked["fault: duplicate"] == 1 and marked["resend"]'
}

failures() {
    traced failure URNIC_FAULT=fail=EIO@alloc_mw,seed=1 &&
        trace_says '[r.args["status"] for r in requests] == ["IBV_WC_REM_ACCESS_ERR"] and marked["ERR"] == 2' \
            'all(marked[name] == 1 for name in ("fault: hold", "fault: release", "fault: alloc_mw fails", "port down", "port up"))'
}

a_slow_registration() {
    traced registration URNIC_STRICT=1 URNIC_MEMLOCK=unlimited && trace_says 'any(s.name == "slow registration" and s.args["bytes"] == 64 << 20 for s in everything)'
}

threads() { traced threads && trace_says 'len(requests) == 64 and all(map(is_delivered_once, requests))'; }

a_forked_child() {
    traced forked && trace_says 'len(processes) == 2 and [r.effects[0].args["bytes"] for r in requests] == [1, 2, 3]'
}

check 'each operation, from its post to its poll' operations
check 'a chain of small requests' a_chain
check 'datagrams' datagrams
check 'a send that waits for its receive' a_late_receive
check 'a loss is marked, and the message is still there once' losses
check 'errors, and the faults that were ordered' failures
check 'a slow registration' a_slow_registration
check 'several threads on one QP' threads
check 'a forked child has a part of its own' a_forked_child
finish
