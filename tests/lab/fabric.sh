#!/bin/bash
# Labs with a fabric: its paths, queues and faults, as users see them. What depends on time is left to the
# simulator, and to the soak.
# shellcheck source=tests/why/lib.sh
source "$(dirname "$0")/../why/lib.sh"
PATH=$PATH:/usr/sbin:/sbin
need opensm ibnetdiscover ip nft rdma rping mckey ibv_rc_pingpong ibv_srq_pingpong ib_write_bw python3

# start HOST LOG PROGRAM...: in the background, as $!.
start() {
    : >"$WORK/$2"
    urnic on "$1" -- timeout "$LIMIT" stdbuf -oL "${@:3}" >"$WORK/$2" 2>&1 &
}

# exchanges PROGRAM HOST ARG...: checked messages between node1 and that host, with DSCP 0.
exchanges() {
    next_port
    start "$2" target "$1" -g 0 -e -c -m 4096 -p "$PORT" "${@:3}"
    urnic wait --tcp --port "$PORT" && timeout "$LIMIT" "$1" -g 0 -e -c -m 4096 -p "$PORT" "${@:3}" "$2" && wait $! &&
        lacks target 'invalid data'
}

# floods HOST: the first window alone is many times what the queue of that host's slow link holds.
floods() { urnic fault link "$1" rate=20m && exchanges ibv_rc_pingpong "$1" -n 1 -s 200000; }

counter() { urnic on "$1" -- cat "/sys/class/infiniband/urnic0/ports/1/$2"; }
has_counted() { (($(counter "$@") > 0)); }

# switch_counted SWITCH PORT COUNTER [LEAST]
switch_counted() {
    (($(urnic stat --fabric --json | grep -oP "\"name\":\"$1\".*?\"number\":$2,.*?\"$3\":\K\d+") >= ${4:-1}))
}

pings_go_on() {
    local lines
    lines=$(wc -l <"$WORK/pings")
    until_true awk -v least=$((lines + 5)) 'END { exit NR < least }' "$WORK/pings"
}

qps_spread_and_survive_each_spine() {
    exchanges ibv_srq_pingpong node4 -q 32 -n 64 -s 1024 &&
        switch_counted leaf1 3 port_xmit_packets && switch_counted leaf1 4 port_xmit_packets &&
        switch_counted spine1 2 port_rcv_packets && switch_counted spine2 2 port_rcv_packets || return
    urnic fault link node4 delay=2ms && start node4 listener rping -s -V -S 20000 && urnic wait --port 7174 || return
    start node1 pings rping -c -V -v -S 20000 -a node4
    pings_go_on && urnic fault switch-down spine1 && pings_go_on && urnic fault switch-up spine1 &&
        urnic fault link-down spine2-leaf2 && pings_go_on && lacks pings 'mismatch|error' && switch_counted leaf2 4 link_downed
}

a_leaf_takes_its_hosts_links_down() {
    urnic fault switch-down leaf2 && is 0 urnic on node3 -- cat /sys/class/net/eth0/carrier &&
        is 1 counter node4 counters/link_downed && is 1 cat /sys/class/net/eth0/carrier &&
        urnic fault link-down leaf2:1 && urnic fault switch-up leaf2 &&
        stat_says '[d["host"] for d in devices if d["cut"]] == ["node3"]' && urnic fault link-up node3 && exchanges ibv_rc_pingpong node3 -n 2
}

a_lossless_class_is_marked_and_paused() {
    floods node4 &&
        has_counted node4 hw_counters/np_ecn_marked_roce_packets && has_counted node4 hw_counters/np_cnp_sent &&
        has_counted node1 hw_counters/rp_cnp_handled && has_counted node1 counters/port_xmit_wait &&
        prints 'rx_pause_frames [1-9]' rdma statistic show && prints ' [1-9][0-9]* CNPs received' urnic stat &&
        switch_counted leaf2 2 ecn_marks && ! switch_counted leaf2 2 port_xmit_discards
}

a_lossy_class_is_dropped_and_resent() {
    floods node4 && switch_counted leaf2 2 port_xmit_discards &&
        has_counted node1 hw_counters/tx_switch_discards && is 0 counter node1 hw_counters/rx_pause_frames &&
        urnic fault link node4 off && urnic fault pause-storm node4 && exchanges ibv_rc_pingpong node4 -n 2 &&
        has_counted node4 hw_counters/tx_pause_frames
}

a_flat_rail_marks_too() {
    floods node2 && has_counted node1 hw_counters/rp_cnp_handled &&
        stat_says 'not fabrics' && fails 2 'only with --topology' fault switch-down node1
}

# blames PATTERN
blames() { until_true is_blamed "$1"; }
is_blamed() { exits 1 urnic why && shows client "^1\. $1"; }

# A request of node1 to node2 is lost, and has no timeout. So it waits for each of these faults in turn.
why_names_the_hop() {
    start_job is_partitioned patient && urnic fault heal && urnic fault pause-storm node2 &&
        blames 'Packets from node1 to node2 end at leaf2:1, the port towards node2: a pause storm from node2:0' &&
        urnic fault pause-storm node2 off && urnic fault link spine1-leaf2 loss=100% && urnic fault switch-down spine2 &&
        blames 'Packets from node1 to node2 end at spine1:2, the port towards leaf2: its link loses 100%' &&
        urnic fault link spine1-leaf2 loss=0,delay=5s &&
        blames 'Packets from node1 wait at spine1:2, the port towards leaf2: its link delays them by 5 s' &&
        urnic fault link-down leaf1:2 &&
        blames 'Packets from node1 to node2 end at leaf1: the switch has no route.*, and the link at leaf1:2 is down' &&
        urnic fault switch-down leaf2 && blames 'The switch leaf2 is down, and node2 is cabled to it'
}

# send_to_group COUNT
send_to_group() { timeout "$LIMIT" mckey -m 239.1.1.1 -b 198.18.0.1 -C "$1" -s; }

multicast_crosses_the_fabric() {
    start node4 member mckey -m 239.1.1.1 -b 198.18.0.4 -C 10
    until_true shows member 'receiving data' && urnic fault link-down leaf2-spine1 && urnic fault link-down leaf2:4 &&
        send_to_group 7 && until_true switch_counted leaf1 1 port_rcv_switch_relay_errors 7 &&
        is 0 counter node4 counters/multicast_rcv_packets && urnic fault heal && send_to_group 10 && wait $! &&
        switch_counted leaf2 2 port_xmit_packets 10
}

# Each line of the list causes its fault again.
faults_are_listed_and_reset() {
    local line wanted='link node2:1 delay=1ms link-down switch1-rail0:35 link-down switch1-rail0:36'
    wanted+=' pause-storm rack-b-rail0:1 switch-down rack-b-rail1'
    urnic fault link ' Rack-B-rail1:2' delay=1ms && urnic fault link-down 0x255520000b00002-switch1-rail0 &&
        urnic fault pause-storm rack-b-node4-rail0 && urnic fault switch-down 'MF0;rack-b:X8700/U1-rail1' &&
        is "$wanted" urnic fault list && cp "$WORK/client" "$WORK/faults" &&
        prints '^ +35 -- rack-b:39 +cut ' urnic stat --fabric && shows client '^rack-b "MF0;rack-b:X8700/U1"  \(down\)' &&
        urnic fault reset && is '' urnic fault list && stat_says 'not any(d["cut"] for d in devices)' || return
    while read -ra line; do
        urnic fault "${line[@]}" || return
    done <"$WORK/faults"
    is "$wanted" urnic fault list &&
        fails 2 "no host, switch or link 'leaf1'" fault link-down leaf1 && fails 2 'port 4 of switch1 has no cable' fault link-up switch1:4 &&
        fails 2 "no port '41'" fault link rack-b:41 off && fails 2 'no cable joins node1 and rack-b' fault link-down node1-rack-b &&
        fails 2 'not a switch' fault switch-down rack-b:1 && fails 2 "no rail '2'" fault switch-up rack-b-rail2
}

# All that a dump says of its switches and their cables, but the LIDs.
switches_in() { grep -E '^(switchguid|Switch|devid=0x[cd]|\[[0-9]+\]\s)' | sed -E 's/( [a-z]+ port 0)? lid [0-9]+//' | sort; }

# node2 is the second port of node1's card there.
a_subnet_is_as_its_dump() {
    diff <(ibnetdiscover | switches_in) <(sed 's/a00010"\[2\]/a00012"[1]/' "$TESTS/lab/site.topology" | switches_in) &&
        prints '^ +1 -- node4 +[1-9][0-9]* +2xHDR +active ' urnic stat --fabric &&
        floods node4 && has_counted node1 counters/port_xmit_wait && is 0 counter node1 hw_counters/rx_pause_frames &&
        start_job is_partitioned patient && urnic fault heal && urnic fault link-down switch1-rack-b &&
        blames 'Packets from node1 to node2 end at switch1(:3[56], the port towards rack-b: its link is down|: the switch has no route)'
}

# incast CLASS: four hosts write to a fifth for some seconds. Leaves their Gb/s in the log called rates.
incast() {
    local host writers=() writes=(ib_write_bw -F -D 16 -f 3 --report_gbits "--tclass=$1")
    local -A ports=()
    for host in node1 node2 node5 node15; do
        next_port
        ports[$host]=$PORT
        start node16 "target-$host" "${writes[@]}" -p "$PORT"
        urnic wait --tcp --port "$PORT" || return
    done
    # They start together, or the first and the last would have the link to themselves for a while.
    for host in "${!ports[@]}"; do
        start "$host" "$host" "${writes[@]}" -p "${ports[$host]}" node16
        writers+=($!)
    done
    for host in "${writers[@]}"; do
        wait "$host" || return
    done
    awk '$1 == 65536 { print $4 }' "$WORK"/node{1,2,5,15} | tee "$WORK/rates"
}

discards() { stat_says "sum(p['counters']['port_xmit_discards'] for n in fabrics[0]['nodes'][16:] for p in n['ports']) $1"; }

an_incast_shares_its_link() {
    incast 104 && discards '== 0' && has_counted node16 hw_counters/np_cnp_sent &&
        is 0 counter node16 hw_counters/out_of_sequence &&
        awk '{ rate[NR] = $1; sum += $1 }
            END { for (i in rate) if (rate[i] < 0.8 * sum / 4 || rate[i] > 1.2 * sum / 4) exit 1; exit NR != 4 || sum < 0.2 }' "$WORK/rates" &&
        incast 0 && discards '> 0' && has_counted node16 hw_counters/out_of_sequence
}

begin_or_call "$@"

for story in qps_spread_and_survive_each_spine a_leaf_takes_its_hosts_links_down a_lossless_class_is_marked_and_paused; do
    check_soon "${story//_/ }" inside lab --hosts 4 --topology leaf-spine:2,2 -- "$story"
done
check_soon 'a lossy class is dropped and resent, and passes a storm' \
    inside lab --hosts 4 --topology leaf-spine:2,2 --lossless '26, 48' -- a_lossy_class_is_dropped_and_resent
check_soon 'multicast crosses the fabric' inside lab --hosts 4 --topology leaf-spine:2,2 -- multicast_crosses_the_fabric
check_soon 'a subnet is as its dump, and is shaped and explained' \
    inside lab --link-layer infiniband --topology "$TESTS/lab/site.topology" -- a_subnet_is_as_its_dump
check_soon 'why names the hop' inside lab --hosts 2 --topology leaf-spine:2,2 -- why_names_the_hop
check_soon 'with --ecn a flat rail marks too' inside lab --hosts 2 --ecn -- a_flat_rail_marks_too
check_soon 'faults are named, listed and reset' inside lab --topology "$TESTS/lab/site.topology" --rails 2 -- faults_are_listed_and_reset
check 'a topology as people type it' prints '^spine1$' urnic lab --hosts 3 --topology $' Leaf Spine: 2 x 1,\r' -- urnic stat --fabric
check 'leaves without a spine' fails 2 'need at least one spine' lab --hosts 4 --topology leaf-spine:2,0 true
check 'too many switches' fails 2 'at most 128' lab --hosts 4 --topology leaf-spine:2000000000,2000000000 true
check 'one number' fails 2 'leaf-spine:LEAVES,SPINES' lab --hosts 4 --topology leaf-spine:2 true
check 'no size' fails 2 'add --hosts' lab --topology leaf-spine:2,2 true
check 'another size than the file has' fails 2 'site.topology has 4' lab --hosts 3 --topology "$TESTS/lab/site.topology" true
check 'a file that is cut short' fails 2 'line 11: no line describes' lab --topology <(head -n 25 "$TESTS/lab/site.topology") true
check 'a file without end' fails 2 'over 8 MiB' lab --topology /dev/zero true
check 'no such file' fails 2 'No such file' lab --topology fat-tree true
check 'a traffic class for a DSCP' fails 2 '106 has DSCP 26' lab --hosts 2 --lossless 106 true
wait
! soaking || check 'a 4:1 incast' inside lab --hosts 16 --topology leaf-spine:4,2 --link rate=400m --lossless 26 -- an_incast_shares_its_link
finish_checks
