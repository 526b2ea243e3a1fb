#!/bin/bash
# What real networks have and one veth lacks: routers, rails, carriers, cards that merge packets, and incasts.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ibv_rc_pingpong rping ibv_asyncwatch
begin "$@"
two_hosts 1500
use ipv4

addresses() { run_on a "$BUILD/tests/link_addresses" "$1"; }

# traffic TEST HOST...
traffic() {
    local host pids=()
    for host in "${@:2}"; do pids+=("${host_pid[$host]}"); done
    # shellcheck disable=SC2016 # the inner shell expands it
    HOSTS=${pids[*]} CAPABILITY=sys_admin,+sys_ptrace run_on a sh -c 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"' \
        "$BUILD/tests/libstale_sockets.so" "$BUILD/tests/link_traffic" "$1"
}

ip route add 198.18.9.0/24 via 198.51.100.2 hoplimit 9
for test in an_absent_neighbour_times_out the_route_gives_the_hop_limit shared_memory_drops_what_is_for_another_gid; do
    check "$test" addresses "$test"
done
OPTIONS='--netdev eth0 --raw' check 'an absent neighbour, with --raw' addresses an_absent_neighbour_times_out
OPTIONS='--netdev eth0 --raw --cm-roce 1' check 'RoCE v1' addresses 'roce_v1*'
check 'groups of any scope' traffic groups_of_any_scope_leave_the_host b
OPTIONS='--netdev eth0 --raw' check 'groups of any scope, with --raw' traffic groups_of_any_scope_leave_the_host b

# Host b routes between a and c. Host a knows that only in a table for its source address.
add_host c
on b ip link add eth1 type veth peer name eth0 netns "${host_pid[c]}"
on b sh -c 'ip address add 198.18.0.1/24 dev eth1; ip link set eth1 up; sysctl -qw net.ipv4.ip_forward=1'
on c sh -c 'ip address add 198.18.0.2/24 dev eth0; ip link set eth0 up; ip route add default via 198.18.0.1'

routed_pingpong() {
    ip route add 198.18.0.0/24 via 198.51.100.2 && SERVER_HOST=c TCP_ADDRESS=198.18.0.2 pingpong "$@" &&
        ip route del 198.18.0.0/24
}

rping_by_source() {
    ip route add default via 198.51.100.2 table 100 && ip rule add from 198.51.100.1 table 100 &&
        SERVER_HOST=c pair cm rping -s -V -C 3 -- rping -c -V -v -C 3 -I 198.51.100.1 -a 198.18.0.2 && shows client 'rdma-ping-2'
}

check 'rc_pingpong crosses a router' routed_pingpong ibv_rc_pingpong -c -n 20
check 'ud_pingpong crosses a router' routed_pingpong ibv_ud_pingpong -c -n 20 -s 500
check 'routes go by the source address' rping_by_source

the_port_follows_the_carrier() {
    start_on c "$WORK/server" stdbuf -oL ibv_asyncwatch
    until_true shows server 'async event FD' && on b ip link set eth1 down && until_true shows server PORT_ERR &&
        prints PORT_DOWN run_on c ibv_devinfo && on b ip link set eth1 up && until_true shows server PORT_ACTIVE &&
        prints PORT_ACTIVE run_on c ibv_devinfo
}
check 'the port follows the carrier' the_port_follows_the_carrier

check 'merged packets' traffic merged_packets_reach_their_own_processes b b b

# Eight more hosts, behind a switch that takes the place of a's eth0.
ip link del eth0
ip link add eth0 type bridge
give_addresses a 1
for n in {10..17}; do
    add_host "$n"
    ip link add "port$n" master eth0 up type veth peer name eth0 netns "${host_pid[$n]}"
    give_addresses "$n" "$n"
done
# The agent opens the sockets, and so it is the one that must have Linux's stock buffers.
until_true sh -c "! ss -Hxl | grep -q @urnic/"
for host in a {10..17}; do
    WITHOUT_URNIC=1 start_on "$host" /dev/null env "LD_PRELOAD=${SANITIZER_RUNTIME-} $BUILD/bench/libsmall_buffers.so" "$URNIC" agent
    until_true on "$host" sh -c 'ss -Hxl | grep -q @urnic/'
done
check 'an incast of 1,024 QPs' traffic no_qp_uses_up_its_retries_in_an_incast {10..17}
finish
