#!/bin/bash
# guest.sh DIRECTORY: runs in the guest, and runs each numbered job that the host puts there.
cd "$1" || exit
ip address add 2001:db8::2/64 dev eth0 nodad
ip route add 224.0.0.0/4 dev eth0
: >ready
for ((job = 1; ; job++)); do
    until [[ -e $job.sh || -e stop ]]; do sleep 0.05; done
    [[ ! -e stop ]] || exit 0
    (
        bash "$job.sh" >"$job.log" 2>&1
        echo $? >"$job.new"
        mv "$job.new" "$job.status"
    ) &
done
