#!/bin/bash
# iproute2's `rdma`, with other processes' objects to list.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need rdma rping ibv_devinfo python3
begin "$@"
two_hosts 1500
OPTIONS='--devices 2'

ask() {
    if [[ ${IN_SHELL-} ]]; then
        WITHOUT_URNIC=1 run_on a bash -c "eval \"\$(${URNIC@Q} env $OPTIONS)\" && exec rdma ${*@Q}"
    else
        run_on a rdma "$@"
    fi >"$WORK/client" 2>"$WORK/server"
}

lines() { (($(wc -l <"$WORK/client") == $1)); }

# says LINES PATTERN ARG...
says() { ask "${@:3}" && lines "$1" && shows client "$2" && [[ ! -s $WORK/server ]]; }
says_nothing() { ask "$@" && lines 0 && [[ ! -s $WORK/server ]]; }

# field NAME ARG...: the value that follows NAME in each line.
field() { ask "${@:2}" && grep -oE "\\b$1 [^ ]+" "$WORK/client" | cut -d ' ' -f 2; }

# own NAME DEVICE IDLE_QPS: starts an owner, and reads its numbers.
own() {
    start_on a "$WORK/$1" "$BUILD/tests/netlink_owner" "${@:2}"
    until_true test -s "$WORK/$1" && read -r pid rc ud uc cqe _ <"$WORK/$1" && [[ $pid == [0-9]* ]]
}

# In a shell of `urnic env`, since `urnic run` starts the agent itself.
starts_no_agent() {
    local IN_SHELL=1
    says 2 '^1: urnic1: pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0 srq 0' resource &&
        ask statistic && shows client ' out_of_buffer 0 ' &&
        says 2 ACTIVE link && ! grep -q @urnic/ /proc/net/unix
}

has_the_guid() {
    local guid
    guid=$(run_on a ibv_devinfo -d urnic1 | awk '/node_guid/ { print $2 }')
    says 1 "^1: urnic1: node_type ca .*fw [0-9.]+ .*node_guid $guid sys_image_guid $guid" dev show urnic1
}

refuses_changes() {
    local change
    for change in 'dev set urnic0 name x' 'dev set urnic0 adaptive-moderation on' 'link add x type rxe netdev eth0' \
        'link delete urnic0' 'system set netns shared' 'statistic qp set link urnic0/1 auto type on' \
        "statistic qp bind link urnic0/1 lqpn $uc" "statistic qp unbind link urnic0/1 cntn 1 lqpn $uc"; do
        # shellcheck disable=SC2086 # a list of words
        ! ask $change && shows server 'Operation not supported' || return 1
    done
}

links_objects() {
    local pdn ctxn
    ctxn=$(field ctxn resource show ctx pid "$pid") && pdn=$(field pdn resource show pd pid "$pid") &&
        says 1 "^dev urnic0 pdn $pdn users 4 ctxn $ctxn pid $pid comm netlink_owner" resource show pd pdn "$pdn" &&
        says 1 " cqe $cqe users 6 .*ctxn $ctxn pid $pid " resource show cq dev urnic0 pid "$pid" &&
        says 1 " mrlen 12345 pdn $pdn pid $pid " resource show mr pid "$pid" &&
        says 1 " type BASIC lqpn $rc,$ud pdn $pdn pid $pid " resource show srq pid "$pid" &&
        says 3 " pdn $pdn " resource show qp pdn "$pdn"
}

# Each number is another, and asking for it gives that one object.
numbers_are_unique() {
    local pair number numbers
    for pair in pd:pdn cq:cqn mr:mrn srq:srqn ctx:ctxn; do
        mapfile -t numbers < <(field "${pair#*:}" resource show "${pair%:*}" dev urnic0 | sort -u)
        ((${#numbers[@]} == 2)) || return 1
        for number in "${numbers[@]}"; do
            says 1 "${pair#*:} $number " resource show "${pair%:*}" dev urnic0 "${pair#*:}" "$number" || return 1
        done
    done
}

hides_keys() { CAPABILITY=net_admin ask -d resource show mr && lines 3 && lacks client key; }

# iproute2 6.1 has no JSON for `system`.
speaks_json() {
    local what
    for what in dev link resource 'resource show '{qp,cq,mr,pd,srq,ctx,cm_id} statistic 'statistic qp mode'; do
        # shellcheck disable=SC2086 # a list of words
        ask -j -d $what && cp "$WORK/client" "$WORK/$what.json" || return 1
    done
    python3 -c 'import json, sys; assert all(json.load(open(path)) for path in sys.argv[1:])' "$WORK"/*.json &&
        ask -j link show urnic1/1 && shows client '"ifname":"urnic1","port":1,.*"netdev":"eth0"'
}

lists_ids() {
    local qpn
    start_on a "$WORK/everywhere" rping -s -p 7001
    rpings=($!)
    start_on a "$WORK/listener" rping -s -P -p 7002 -a 198.51.100.1
    rpings+=($!)
    until_true says 3 'urnic1/- .* state LISTEN ps TCP .* comm rping src-addr 0.0.0.0:7001' resource show cm_id state LISTEN || return 1
    start_on a "$WORK/caller" rping -c -p 7002 -a 198.51.100.1
    rpings+=($!)
    until_true says 2 'type RC state RTS .* comm rping' resource show qp type RC state RTS &&
        qpn=$(field lqpn resource show cm_id dst-port 7002) &&
        says 1 "state CONNECT ps TCP .* src-addr 198.51.100.1:[0-9]+ dst-addr 198.51.100.1:7002" resource show cm_id lqpn "$qpn" &&
        qpn=$(field rqpn resource show qp lqpn "$qpn") &&
        says 1 "qp-type RC state CONNECT .* src-addr 198.51.100.1:7002 dst-addr" resource show cm_id lqpn "$qpn" &&
        says 1 " cm_id 4 " resource show urnic0
}

ids_end_with_their_owners() { kill "${rpings[@]}" && until_true says_nothing resource show cm_id; }

counts_as_sysfs() {
    local name value count=0
    ask statistic show link urnic0/1 || return 1
    while IFS=: read -r name value; do
        shows client " $name $value " || return 1
        count=$((count + 1))
    done < <(run_on a sh -c 'cd /sys/class/infiniband/urnic0/ports/1/hw_counters && grep . *')
    (($(wc -w <"$WORK/client") == 2 + 2 * count)) && shows client ' rx_read_requests [1-9]'
}

other_statistics() {
    says 2 'link urnic1/1 mode qp auto off' statistic qp mode && says_nothing statistic qp show &&
        says_nothing statistic mode supported && says 3 '^dev urnic1 mrn [0-9]+' statistic show mr
}

shows_port_down() {
    "$URNIC" fault port-down --device urnic1 && says 2 'urnic1/1 state DOWN physical_state DISABLED' link &&
        shows client 'urnic0/1 state ACTIVE' && "$URNIC" fault port-up && says 2 'urnic1/1 state ACTIVE' link
}

# `urnic run` refuses an interface that is down, so it goes down later.
shows_interface_down() {
    ip link add spare type veth && ip address add 198.18.0.1/24 dev spare && ip link set spare up &&
        OPTIONS='--netdev spare' CAPABILITY=net_admin prints 'state DOWN .* netdev spare' run_on a sh -c \
            'ip link set spare down && rdma link && rdma statistic && rdma resource' && shows client ' qp 6 '
}

passes_over_stopped() {
    kill -STOP "$pid"
    until_true grep -q 'State:.T' "/proc/$pid/status"
    # It asks four times. Waiting in full for each would take longer than this.
    LIMIT=6 ask resource show qp
    local status=$?
    kill -CONT "$pid"
    ((status == 0)) && lines 6 && lacks client " pid $pid " && (($(grep -c "process $pid does not answer" "$WORK/server") == 1)) &&
        until_true says 9 " pid $pid " resource show qp
}

lists_many() {
    own many 1 30000 && ask resource show qp link urnic1 pid "$pid" && lines 30003 &&
        (($(cut -d ' ' -f 4 "$WORK/client" | sort -u | wc -l) == 30003)) &&
        says 1 ' qp 30006 ' resource show urnic1 && says 1 " lqpn $rc" resource show srq pid "$pid" &&
        kill "$pid" && until_true says 1 ' qp 3 ' resource show urnic1
}

shows_srq_types() {
    local cqn
    own types 1 0 other-srqs && ask resource show cq pid "$pid" &&
        cqn=$(sed -nE 's/.* cqn ([0-9]+) cqe 7 .*/\1/p' "$WORK/client") &&
        says 3 " type XRC .*cqn $cqn " resource show srq pid "$pid" && shows client " type TM .*cqn $cqn " && kill "$pid"
}

check 'questions start no agent' starts_no_agent
check 'dev' has_the_guid
check 'link' says 2 '^link urnic1/1 state ACTIVE physical_state LINK_UP netdev eth0' link
check 'system' says 1 '^netns exclusive .*copy-on-fork on' system
OPTIONS='--name mlx5_' check 'with --name' says 1 '^link mlx5_0/1 ' link
OPTIONS='--link-layer infiniband --devices 2' check 'on InfiniBand' \
    says 1 'urnic1/1 subnet_prefix fe80:0000:0000:0000 lid 2 sm_lid 1 lmc 0 state ACTIVE physical_state LINK_UP *$' link show urnic1/1

own first 0 0 && own second 1 0 && own third 0 0 || exit 1
check 'the summary' says 2 '^0: urnic0: pd 2 cq 2 qp 6 cm_id 0 mr 2 ctx 2 srq 2' resource
check 'one QP' says 1 "^link urnic0/1 lqpn $uc rqpn $rc type UC state RTS rq-psn 111 sq-psn 222 .* pid $pid comm netlink_owner" \
    resource show qp link urnic0/1 lqpn "$uc"
check 'a QP without a port' says 1 "^link urnic0/- lqpn $ud type UD state RESET" resource show qp lqpn "$ud"
check "another device's QP" says_nothing resource show qp link urnic1/1 lqpn "$uc"
check 'objects name their PD and context' links_objects
check 'numbers are unique among processes' numbers_are_unique
check 'no keys for the root of a user namespace' hides_keys
check 'changes are refused' refuses_changes
check 'ids' lists_ids
check 'JSON' speaks_json
check 'ids end with their owners' ids_end_with_their_owners
check 'counters are those of sysfs' counts_as_sysfs
check 'the other statistics' other_statistics
check 'a port that is held down' shows_port_down
check 'an interface that is down' shows_interface_down
check 'a stopped process' passes_over_stopped
check '30,000 QPs' lists_many
check "an SRQ's type and CQ" shows_srq_types
finish
