#!/bin/bash
# Two rails, virtual functions, the capture, and the lab's options for a subnet.
# shellcheck source=tests/subnet/lib.sh
source "$(dirname "$0")/lib.sh"
need tshark

# refuses PATTERN OPTION...
refuses() { fails 2 "$1" lab --hosts 2 "${@:2}" true; }

refuses_bad_options() {
    local subnet=(--link-layer infiniband)
    refuses 'add --link-layer infiniband' --vfs 1 && refuses 'up to 3' "${subnet[@]}" --rails 2 --vfs 4 &&
        refuses 'cannot read' "${subnet[@]}" --partitions "$WORK/none" && refuses 'in place of --devices' "${subnet[@]}" --devices 2 &&
        refuses "cannot have 'red'" "${subnet[@]}" --vfs 1 --vf-pkeys red && refuses 'more lists' "${subnet[@]}" --vfs 1 --vf-pkeys 1,2 &&
        echo 'red=0x11, indx0 ALL=full;' >"$WORK/typo" && fails 125 'PARSE ERROR: line 1' lab --hosts 2 "${subnet[@]}" --partitions "$WORK/typo" true
}

# The second lab adds to a file that began with RoCE.
is_decoded() {
    local layer
    for layer in ethernet infiniband; do
        # shellcheck disable=SC2016 # the inner shell expands it
        urnic lab --hosts 2 --link-layer "$layer" --capture "$WORK/capture" -- sh -c '
            urnic on 2 -- rping -s -C 1 & urnic wait --port 7174 && rping -c -C 1 -a node2 && wait $!' || return
    done
    is '4 10 12 16 17 100' decoded infiniband.lrh infiniband.bth.opcode &&
        is '0x01 0x03 0x07 0x81' decoded infiniband.lrh infiniband.mad.mgmtclass &&
        is '1 3' decoded 'infiniband.lrh && infiniband.bth.opcode == 10 || infiniband.lrh && infiniband.bth.opcode == 12 || infiniband.cm.req && infiniband.lrh' infiniband.lrh.slid &&
        is '4 10 12 16 17 100' decoded udp infiniband.bth.opcode && is '' decoded _ws.malformed frame.number
}

if [[ ! -e /dev/.lab ]]; then
    check 'bad options are refused' refuses_bad_options
    check 'Wireshark decodes the capture' is_decoded
    ((failures == 0)) || finish
    printf '%s\n' 'Default=0x7fff: ALL=full;' 'red=0x11: ALL=full;' 'blue=0x22: ALL=full;' >"$WORK/partitions"
fi
enter_subnet --hosts 3 --rails 2 --vfs 2 --vf-pkeys '0x11, 0x22+0x33' --partitions "$WORK/partitions"

# Devices 2 and 3 are the first function of each rail, and 4 and 5 the second.
has_its_own_identity() {
    is '0x8011 0xffff 0x0000' cat /sys/class/infiniband/urnic2/ports/1/pkeys/{0,1,2} &&
        is '0x8022 0x0000 0xffff' cat /sys/class/infiniband/urnic5/ports/1/pkeys/{0,1,2} &&
        is fe80:0000:0000:0000:0255:5204:0000:0002 port 2 gids/0 4 && (($(lid 2 4) == $(lid 2 0))) && is_in_state 2 ACTIVE 4 &&
        prints 'PortGuid:\.*0x0255520400000001' smpquery -C urnic4 -D nodeinfo 0
}

gets_a_path() {
    prints 'sgid\.*fe80::255:5202:0:2' urnic on 2 -- saquery -C urnic2 PR --sgid fe80::255:5202:0:2 --dgid fe80::255:5202:0:3 --pkey 0x8011
}

received() { port "$1" hw_counters/rx_read_requests "$2"; }

connects() { pings 2 node3-vf1 && (($(received 2 2) == 3 && $(received 2 0) == 0)) && pings 1 node2-vf4; }

cannot_manage() {
    local leaf
    leaf=$(switch_lid leaf1)
    prints 'Active' ibportstate -C urnic2 "$leaf" 3 && ! ibportstate -C urnic2 -t 50 "$leaf" 3 disable && is_in_state 3 ACTIVE &&
        (($(port 1 counters/port_xmit_discards 2) > 0)) && ! prints . sh -c ': </dev/infiniband/issm2' && shows client 'not permitted'
}

follows_its_port() {
    urnic fault link-down node3:0 && is_in_state 3 DOWN 2 && is_in_state 3 ACTIVE 3 && urnic fault link-up node3:0 &&
        until_true is_in_state 3 ACTIVE 2 && until_true pings 2 node3-vf1
}

check 'the second rail is a subnet too' pings 1 node3-rail1
check 'the tools take the first physical function' prints '^GID fe80::255:5200:0:1 ' ibaddr
check 'a virtual function has its own GUID and P_Keys' has_its_own_identity
check 'it gets a path record' gets_a_path
check 'and a connection' connects
check 'but none to a function of another partition' is_refused 1 2 'device=2 grh=1' 'device=4 grh=1'
check 'it cannot manage the subnet' cannot_manage
check 'it goes down and comes up with its port' follows_its_port
check 'long and malformed management datagrams' "$BUILD/tests/subnet_mads"
finish
