#!/bin/bash
# `urnic lab` from outside: what its hosts are, how it ends, and what it refuses.
# shellcheck disable=SC2016 # the shells in the lab expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ip script rping tshark python3 ibv_devinfo
begin_as_typed

lab() { timeout -k 2 "$LIMIT" urnic lab "$@"; }

hosts_are_apart() {
    lab --hosts 3 -- sh -c 'for host in node1 node2 node3; do
            urnic on $host -- sh -c "hostname; readlink /proc/self/ns/net /proc/self/ns/ipc; stat -c %d /dev/shm"
        done' >"$WORK/client" && (($(sort -u "$WORK/client" | wc -l) == 12))
}

each_rail_has_its_device() {
    is '::ffff:198.18.0.2, ::ffff:198.18.1.2, eth0 eth1' lab --hosts 2 --rails 2 -- urnic on node2 -- sh -c \
        'ibv_devinfo -v | awk "/GID\\[/ { print \$3 }"; cat /sys/class/infiniband/*/ports/1/gid_attrs/ndevs/* 2>/dev/null | sort'
}

# Without the preload, a program sees what a Go program would.
files_are_mounted() {
    lab --hosts 2 --rails 2 "$@" -- sh -c 'urnic on node2 -- rping -s -C 2 & urnic wait --port 7174 && rping -c -C 2 -a node2 &&
        exec env -u LD_PRELOAD sh -c "test -c /dev/infiniband/uverbs1 -a -e /sys/class/misc/rdma_cm/dev -a -d /sys/class/net/eth1 &&
            cd /sys/class/infiniband && test \"\$(echo *)\" = \"urnic0 urnic1\" -a -d urnic1/device/net/eth1/statistics &&
            until grep -qv ^0 urnic0/ports/1/counters/port_rcv_data; do sleep 0.02; done"'
}

one_capture() {
    lab --hosts 2 --rails 2 --capture "$WORK/capture" -- sh -c 'rping -c -a node2-rail1 -C 1;
        urnic on node2 -- rping -s -C 5 & urnic wait --port 7174 && rping -c -V -C 5 -a node2-rail1 && wait' 2>"$WORK/client" &&
        shows client '^urnic: lab: RoCE carried 0 bytes on rail 0, [0-9]{4} bytes on rail 1$' || return
    # Each packet is there once, and so is the refusal, which no program has sent.
    HOME=$WORK tshark -r "$WORK/capture" --disable-protocol rpcordma >"$WORK/server" &&
        (($(grep -c 'ConnectReject' "$WORK/server") == 1 && $(grep -c ConnectReply "$WORK/server") == 1)) &&
        [[ $(decoded 'infiniband.bth.opcode == 4' ip.src) == '198.18.1.1 198.18.1.2' ]] &&
        (($(grep -c 'RDMA Write' "$WORK/server") == $(decoded 'infiniband.bth.opcode == 10' infiniband.bth.psn | wc -w)))
}

# The processes whose PID namespace has this name.
none_left() { ! grep -qxFf "$WORK/namespace" <(readlink /proc/[0-9]*/ns/pid 2>/dev/null); }

# ends_by SIGNAL STATUS
ends_by() {
    rm -f "$WORK/namespace"
    urnic lab --hosts 2 -- sh -c 'urnic on node2 -- setsid rping -s & urnic wait --port 7174 &&
        readlink /proc/self/ns/pid >"$0"; exec sleep 60' "$WORK/namespace" &
    local pid=$!
    until_true test -s "$WORK/namespace" && ! none_left && kill "-$1" "$pid" && exits "$2" wait "$pid" && until_true none_left
}

where_forbidden() {
    exits 125 unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all urnic lab --hosts 2 true' &&
        shows client '^urnic: a lab needs user namespaces.*max_user_namespaces=' && (($(wc -l <"$WORK/client") == 1))
}

has_a_terminal() {
    prints 'pts/' lab --hosts 1 -- python3 -c 'import os; print(os.ttyname(os.openpty()[1]))'
}

# at_a_terminal SHELL: a script starts a lab with that shell, and then reads a line.
at_a_terminal() {
    printf 'exit 3\nmore\n' | SHELL=/bin/sh timeout -k 2 "$LIMIT" script -qc \
        "SHELL=$1 HOME=$WORK urnic lab --hosts 1; echo status \$?; read -r line && echo then \$line" /dev/null >"$WORK/client" &&
        shows client 'status 3' && shows client 'then more'
}

# A shell leaves a loop at Ctrl-C only if the command has ended by that signal.
ends_as_its_command() {
    is -15 python3 -c 'import subprocess; print(subprocess.call(["urnic", "lab", "--hosts", "1", "sh", "-c", "kill $$"]))'
}

check 'each host has its own name, network, IPC and /dev/shm' hosts_are_apart
check 'programs keep their user and directory' is "$(id -u) $PWD" lab --hosts 2 -- urnic on node2 -- sh -c 'id -u; pwd'
check 'names resolve' is '198.18.0.2 node2 node2-rail0 198.18.1.1 node1-rail1' lab --hosts 2 --rails 2 -- getent hosts node2 node1-rail1
check 'there is no way out' is '198.18.0.0/24' lab --hosts 1 -- sh -c 'ip route | cut -d" " -f1; ip -6 route'
check 'each rail has its own device' each_rail_has_its_device
check "the device's files are mounted, and follow its counters" files_are_mounted
check "so are a card's" files_are_mounted --card connectx6
check 'a lab can hold another' is node3 lab --hosts 1 -- urnic lab --hosts 3 -- urnic on 3 hostname
check 'terminals can be opened' has_a_terminal
check 'the options apply to all hosts' prints mine2 lab --hosts 2 --name mine --devices 3 -- urnic on 2 ibv_devices
check 'one capture has each packet once' one_capture
check 'without a command, a shell' is node1 lab --hosts 1 <<<hostname
check 'sh keeps its status at a terminal, and the script gets that back' at_a_terminal /bin/sh
check 'so does bash' at_a_terminal "$BASH"
check 'a signal that ends the command ends the lab' ends_as_its_command
check 'a command that is not found' fails 127 'not found' lab --hosts 1 no-such-program
check "the exit status is the command's" exits 42 lab --hosts 2 -- urnic on node2 -- sh -c 'exit 42'
check 'a lab without traffic warns' prints '^urnic: lab: warning: no RoCE' lab --hosts 1 true
check 'a finding on another host fails the lab' exits 9 lab --hosts 2 --error-exitcode 9 -- \
    sh -c 'urnic on node2 -- "$0"; true' "$BUILD/tests/jobs_leaky"
check 'so does one in a lab inside it' exits 9 lab --hosts 1 --error-exitcode 9 -- \
    urnic lab --hosts 1 -- sh -c '"$0"; true' "$BUILD/tests/jobs_leaky"
check 'SIGTERM reaches the command, and nothing is left' ends_by TERM 143
check 'nothing is left after SIGKILL' ends_by KILL 137
check 'where user namespaces are forbidden, one line says what to do' where_forbidden
check 'no size' fails 2 'needs a size' lab true
check 'too many hosts' fails 2 '1 to 250' lab --hosts 251 true
check 'too many rails' fails 2 '1 to 4' lab --hosts 2 --rails 5 true
check 'an interface from outside' fails 2 'no --netdev' lab --hosts 2 --netdev lo true
check 'a log in /dev/shm, by a relative name' prints 'its own /dev/shm' sh -c 'cd /dev/shm && ! urnic lab --hosts 1 --log log true'
check 'a bad shape' fails 2 "'rate=10GB'.*bytes" lab --hosts 2 --link rate=10GB true
finish
