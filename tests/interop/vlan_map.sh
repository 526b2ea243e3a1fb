#!/bin/bash
# Runs in the guest, whose kernel has VLAN interfaces: urnic asks for a connection in two traffic classes.
set -e
ip link add name v0 up type veth peer name v1
ip link set v1 up
ip link set lo up
ip address add 198.18.0.1/24 dev v0
ip neighbour add 198.18.0.2 lladdr 02:00:00:00:00:02 dev v0
ip link add link v0 name v0.5 type vlan id 5 egress-qos-map 0:3 6:0
ip link add link v0 name v0.6 type vlan id 6 egress-qos-map 0:1 6:1
for class in 32 240; do
    size=$(stat -c %s vlan.pcapng 2>/dev/null || echo 0)
    bin/urnic run --netdev v0 --raw --vlan 5 --capture vlan.pcapng -- ucmatose -t "$class" -s 198.18.0.2 &
    # That is more than the file's header and a rejection of the last request.
    until (($(stat -c %s vlan.pcapng 2>/dev/null || echo 0) > size + 1000)); do sleep 0.1; done
    kill $!
    wait $! || true
done
