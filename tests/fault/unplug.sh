#!/bin/bash
# unplug.sh host|lab: devices that leave and come back, as a program, its peer and the tools see it.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ip rdma rping ibv_devices python3

if [[ $1 == host ]]; then
    begin "$@"
    ip link add eth0 up type veth peer name eth1 && ip link set eth1 up && ip address add 198.51.100.1/24 dev eth0 || exit
    TEST_URNIC=$URNIC CAPABILITY=net_admin run_on a "$BUILD/tests/fault_unplug"
    exit
fi

begin_as_typed
if [[ ! -e /dev/.lab ]]; then
    # Both devices are the job's, though none of its programs has opened one.
    is urnic0 "$URNIC" run --isolate --devices 2 -- sh -c 'env -u URNIC_DEVICES "$0" fault unplug --device urnic1; ls /sys/class/infiniband' "$URNIC" || exit
    timeout -k 2 300 urnic lab --hosts 3 --rails 2 -- "$BASH" "$0" lab
    exit
fi

# lists HOST DEVICES: the verbs, netlink, sysfs and the mounted files agree.
lists() {
    is "$2" urnic on "$1" -- sh -c "ibv_devices | grep -o 'urnic[0-9]'" &&
        is "$2" urnic on "$1" -- sh -c "rdma dev | grep -o 'urnic[0-9]'" &&
        is "$2" urnic on "$1" -- ls /sys/class/infiniband &&
        until_true is "$2" urnic on "$1" -- env -u LD_PRELOAD ls /sys/class/infiniband
}

# pings HOST ADDRESS
pings() {
    next_port
    urnic on "$1" -- timeout "$LIMIT" rping -s -V -C 3 -p "$PORT" &
    urnic wait --port "$PORT" && timeout "$LIMIT" rping -c -V -C 3 -p "$PORT" -a "$2" && wait $!
}

# rping may exit at a post's EIO before its other thread has read the event.
REMOVED='device removal|post (send|recv) error:? 5'

# under_traffic HOST COMMAND...: a server on the host's second rail hears of the removal, and its client of a hang-up.
under_traffic() {
    # The background jobs empty them too late, and the last check's lines would pass for theirs.
    rm -f "$WORK/listener" "$WORK/caller"
    next_port
    urnic on "$1" -- timeout "$LIMIT" stdbuf -oL rping -s -p "$PORT" >"$WORK/listener" 2>&1 &
    local listener=$!
    urnic wait --port "$PORT" || return
    timeout "$LIMIT" stdbuf -oL rping -c -v -p "$PORT" -a "$1-rail1" >"$WORK/caller" 2>&1 &
    until_true shows caller 'rdma-ping-3' && "${@:2}" && until_true shows listener "$REMOVED"
    local status=$?
    ((status)) || [[ $2 != urnic || $3 != fault ]] || until_true shows caller 'DISCONNECT EVENT' || status=1
    kill "$listener" $! 2>/dev/null
    return "$status"
}

one_device_of_another_host() {
    under_traffic node2 urnic fault unplug --host node2 --device urnic1 && lists node2 urnic0 && lists node1 'urnic0 urnic1' &&
        stat_says '[(d["host"], d["name"]) for d in devices if d["unplugged"]] == [("node2", "urnic1")]' &&
        pings node2 node2-rail0 && urnic fault replug --host node2 && lists node2 'urnic0 urnic1' && pings node2 node2-rail1
}

a_deleted_rail() { under_traffic node3 urnic on node3 -- ip link del eth1 && lists node3 urnic0 && pings node3 node3-rail0; }

check 'one device of another host leaves, and comes back' one_device_of_another_host
check 'a deleted interface takes only its own device' a_deleted_rail
check 'an unknown device' fails 1 "no device 'mlx5_0'" fault unplug --device mlx5_0
check 'it is not for one process' fails 2 "cannot take '--pid'" fault unplug --pid 1
finish
