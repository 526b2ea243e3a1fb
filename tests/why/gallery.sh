#!/bin/bash
# gallery.sh host|lab: `urnic why` names the right cause and culprit first for each stuck program.
# shellcheck source=tests/why/lib.sh
source "$(dirname "$0")/lib.sh"

# blames 'PROGRAM [ARGUMENT]' CAUSE RANK EXPRESSION.
blames() {
    local host="'node$(($3 + 1))'"
    [[ -e /dev/.lab ]] || host="'$HOSTNAME'"
    # shellcheck disable=SC2086 # it may have an argument
    start_job $1 && until_true why_says "status == 1 and stuck and first['cause'] == '$2' and culprit['rank'] == $3 and
        culprit['host'] == $host and ($4)"
}

# Each line of the text is whole, and the program's name stays text there too.
reads_well() {
    blames has_odd_name not-armed 1 'culprit["command"] == "a\"b\x1b[2J\n\\\xff"' && exits 1 urnic why &&
        shows client '^1\. Rank 1 \(a\\x22b\\x1b\[2J\\x0a\\x5c\\xff, pid [0-9]+ on [^ ]+\) sleeps on the channel of CQ [0-9]+, which holds 1 completion of QP 0x[0-9a-f]+, whose peer is QP 0x[0-9a-f]+ of rank 0 '
}

tells_the_chain() {
    blames chain not-armed 2 'chain == [0, 1, 2] and
        [(r["cause"], r["culprit"]["rank"], r["depth"]) for r in reasons[1:]] == [("no-receive", 2, 1), ("no-receive", 1, 2)]' &&
        exits 1 urnic why && shows client '^   The chain: rank 0 waits for rank 1, which waits for rank 2\.$'
}

tells_the_cycle() {
    blames cycle cycle 0 'chain == [0, 1, 2] and [r["cause"] for r in reasons[1:]] == ["no-receive"] * 3' &&
        exits 1 urnic why && shows client '^   The cycle: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0\.$'
}

# The report and `urnic stat` agree on the process and the QPs. Only the network has round trips.
agrees_with_stat() {
    blames no_receive no-receive 1 "culprit['command'] == 'no_receive' and peer['rank'] == 0 and
        'RANK=1' in open('/proc/%d/environ' % culprit['pid']).read().split('\0') and
        print(culprit['qpn'], peer['qpn'], file=open('$WORK/qps', 'w')) is None" || return
    local receiver sender
    read -r receiver sender <"$WORK/qps"
    stat_says "[(p['rank'], q['qpn'], q['peer']['qpn'], q['oldest']['opcode'], q['oldest']['length'], q['oldest']['awaits_receive'],
        q['oldest']['seen_for_ns'] > 10**9, bool(q['round_trip_ns']) == (q['peer']['link'] == 'udp'))
        for p in processes for q in p['qps'] if q['oldest']] == [(0, $sender, $receiver, 'SEND', 4096, True, True, True)]"
}

shows_the_cqs() {
    blames "$1" "$2" 1 "culprit['cq'] is not None and peer['rank'] == 0" &&
        stat_says "[(c['unpolled'], c['armed'], c['unread_events']) for p in processes for c in p['cqs'] if p['rank'] == 1] == [($3)]"
}

begin_or_call "$@"
place=(run --isolate --devices 2)
[[ $1 == host ]] || place=(lab --hosts 2)

# expect 'PROGRAM [ARGUMENT]' CAUSE RANK [EXPRESSION [OPTION]...]
expect() { check_soon "$1: $2" inside "${place[@]}" "${@:5}" -- blames "$1" "$2" "$3" "${4:-True}"; }
says() { echo "'$1' in first['text']"; }
FROM_0='peer["rank"] == 0 and peer["qpn"] and culprit["qpn"]'

check_soon 'no_receive: no-receive' inside "${place[@]}" -- agrees_with_stat
check_soon 'not_armed: not-armed' inside "${place[@]}" -- shows_the_cqs not_armed not-armed "1, 'no', 0"
check_soon 'armed_late: armed-late' inside "${place[@]}" --strict --memlock unlimited -- shows_the_cqs armed_late armed-late "1, 'yes', 0"
check_soon 'not_solicited: not-solicited' inside "${place[@]}" -- shows_the_cqs not_solicited not-solicited "1, 'solicited', 0"
check_soon 'unread_event: unread-event' inside "${place[@]}" -- shows_the_cqs unread_event unread-event "1, 'no', 1"
expect unacknowledged unacknowledged 1
expect error_completion error-completion 0 "$(says IBV_WC_REM_ACCESS_ERR)"
expect async_event async-event 1 "$(says IBV_EVENT_QP_ACCESS_ERR) and $FROM_0"
expect cm_event cm-event 1 "$(says RDMA_CM_EVENT_DISCONNECTED)"
expect not_accepted not-accepted 1 "$(says 'has not taken') and peer['rank'] == 0"
expect unsignalled unsignalled 0 'peer["rank"] == 1'
expect wrong_qp_number qp-number 0 'peer["rank"] == 1'
expect wrong_psn psn 1 "$(says 'expects PSN 0xf9c, but its peer sends 0x1000') and $FROM_0"
expect wrong_gid gid 0 'peer["rank"] == 1'
expect wrong_mtu mtu 1 "$(says '512 bytes, and its peer one of 1024') and $FROM_0"
expect wrong_state state 1 "$(says INIT) and $FROM_0"
expect stopped stopped 1 "$FROM_0"
expect gone gone 1 "$FROM_0"
expect unplugged unplugged 1 "$FROM_0"
expect cut_off cut-off 1 "$FROM_0"
expect held held 1

if [[ $1 == lab ]]; then
    place=(lab --hosts 3)
    expect 'send_to_other_host patient' gid 0 'peer["rank"] == 1'
    expect 'is_partitioned patient' cut-off 1 "$(says partition)"
    expect is_partitioned_one_way cut-off 1 "$(says 'packets of node2 from node1')"
    expect host_crashes gone 1 "$(says 'node2 has crashed')"
else
    expect 'not_accepted taken' not-accepted 1 "$(says 'neither rdma_accept')"
    expect listener_is_stopped stopped 1 'peer["rank"] == 0'
    expect 'wrong_psn patient' psn 1 "$(says 'is waiting')"
    expect 'wrong_state patient' state 1 "$(says 'is waiting')"
    expect 'wrong_qp_number uc' qp-number 0 "$(says 'with no error')"
    expect expect_later_psn psn 1 "$(says 'with no error')"
    expect expect_other_number qp-number 1
    expect send_to_other_lid gid 0 "$(says dlid)" --link-layer infiniband
    expect never_retry no-receive 1 "$(says IBV_WC_RNR_RETRY_EXC_ERR)"
    expect 'spoil_nothing patient' no-answer 1 True --fault loss=100%
    expect srq_runs_dry async-event 1 "$(says SRQ_LIMIT_REACHED) and 'to the SRQ of' in reasons[1]['text']"
    expect has_only_an_id cm-event 1 "$(says ADDR_RESOLVED)"
    expect mlx5 not-armed 1 "$FROM_0" --mlx5dv
    expect 'mlx5 dc' no-receive 1 "$FROM_0" --mlx5dv
    expect does_not_answer silent 1
    expect sends_in_sqd state 0
    expect sends_to_destroyed gone 1
    expect sleeps_in_select not-armed 1
    expect sleeps_in_nested_epoll not-armed 1
    expect sleeps_on_duplicate not-armed 1
    expect is_named_like_urnic not-armed 1
    expect sleeps_in_one_shot_epoll unread-event 1
    expect connects_to_itself qp-number 0 "$(says 'connected to itself') and peer['rank'] == 1"
    expect 'connects_to_itself both' no-receive 0 "$(says 'connected to itself')"
    expect is_refused refused 1 "$(says 'too short') and $FROM_0"
    expect 'is_refused write' refused 0 "$(says rkey) and peer['rank'] == 1"
    expect outlives_tcp_client gone 0
    QPS=200 expect is_crowded stopped 1 'len(reasons) == 1 and first["count"] == 100'
    check_soon 'a name stays text' inside "${place[@]}" -- reads_well
fi
check_soon 'chain: its root' inside "${place[@]}" -- tells_the_chain
check_soon 'cycle: its members' inside "${place[@]}" -- tells_the_cycle
finish_checks
