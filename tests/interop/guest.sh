#!/bin/bash
# guest.sh DIRECTORY [vlan HOST-MAC]: runs in the guest, and runs each numbered job that the host puts there.
cd "$1" || exit
if [[ ${2-} == vlan ]]; then
    # urnic's host has no VLAN interface to answer ARP with.
    rdma link delete rxe0
    ip address flush dev eth0
    ip link add link eth0 name eth0.100 up type vlan id 100
    ip address add 198.51.100.2/24 dev eth0.100
    ip neighbour add 198.51.100.1 lladdr "$3" dev eth0.100
    rdma link add rxe0 type rxe netdev eth0
    cat /sys/class/net/eth0/address >mac
fi
ip address add 2001:db8::2/64 dev eth0 nodad
ip route add 224.0.0.0/4 dev eth0
# A pipe on which nothing comes, to sleep on: starting a process is costly in the guest.
mkfifo /run/silent
exec 4<>/run/silent
: >ready
for ((job = 1; ; job++)); do
    until [[ -e $job.sh || -e stop ]]; do read -rt 0.05 -u 4; done
    [[ ! -e stop ]] || exit 0
    (
        bash "$job.sh" >"$job.log" 2>&1
        echo $? >"$job.new"
        mv "$job.new" "$job.status"
    ) &
done
