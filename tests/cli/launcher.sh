#!/bin/bash
# The urnic command, its errors, and what the library exports.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ibv_devinfo ibv_rc_pingpong cc nm python3
begin "$@"
two_hosts 1500
use local

check '--help' prints 'netdev IF' "$URNIC" --help
check '--version' prints '^urnic [0-9.]+$' "$URNIC" --version
check 'an unknown command' fails 2 "unknown command 'walk'" walk
check 'an unknown option' fails 2 "unknown option '--nett'" run --nett x true
check 'an option without its value' fails 2 'needs a value' run --netdev
check 'a bad name' fails 2 'letters, digits' run --name a/b true
check 'a bad DSCP' fails 2 '0 to 63' env --cm-dscp 64
check 'no program' fails 2 'no program given' run --
check 'a missing program' fails 127 'not found' run no-such-program
check 'an unknown interface' fails 125 "no interface 'nope'" run --netdev nope true
ip link add idle0 type veth peer name idle1
check 'a down interface' fails 125 'idle0 is down' run --netdev idle0 true
ip link delete idle0

echo 'int main(void) { return 0; }' | cc -static -x c -o "$WORK/static" -
check 'a static program' fails 126 'statically linked' run "$WORK/static"
loader=$(readelf -l /bin/sh | sed -n 's/.*interpreter: \(.*\)]/\1/p')
check 'the loader is none' prints urnic0 run_on a "$loader" "$(command -v ibv_devices)"
# If root runs the tests, only a setgid program such as chage would change its identity.
privileged=$(find /usr/bin \( -perm -4000 ! -uid 0 -o -perm -2000 ! -gid 0 \) -print -quit)
check 'a setuid or setgid program' fails 126 'setuid' run "$privileged"

port_in_use() {
    python3 -c 'import socket, time
s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
s.bind(("", 4791))
print("bound", flush=True)
time.sleep(30)' >"$WORK/binder" &
    local binder=$!
    until_true shows binder bound && fails 125 'port 4791 is in use' run --netdev eth0 true
    local status=$?
    kill "$binder"
    wait "$binder"
    return "$status"
}

keeps_status() {
    run_on a sh -c 'exit 42'
    (($? == 42))
}

through_env() {
    (eval "$("$URNIC" env --name mine)" && LD_PRELOAD="${SANITIZER_RUNTIME-} $LD_PRELOAD" ASAN_OPTIONS=detect_leaks=0 ibv_devices)
}

from_a_copy() {
    mkdir "$WORK/copy" && cp -r "$BUILD/bin" "$BUILD/lib" "$WORK/copy" && URNIC=$WORK/copy/bin/urnic run_on b ibv_devinfo
}

# It looks while the server waits for its client, and so has a QP.
closed_by_default() {
    next_port
    start_on a "$WORK/server" ibv_rc_pingpong -g 0 -n 10 -p "$PORT"
    local pid=$!
    until_true listening a "$PORT" && [[ -z $(ss -Hua) ]] &&
        prints ' iters in ' run_on a ibv_rc_pingpong -g 0 -n 10 -p "$PORT" 127.0.0.1 && wait "$pid"
}

remote_without_netdev() {
    ! SERVER_HOST=b TCP_ADDRESS=198.51.100.2 pingpong ibv_rc_pingpong && shows server '^urnic: 198.51.100.1 .*--netdev'
}

no_agent() { ! grep -q '@urnic/' /proc/net/unix; }

agent_leaves_nothing() {
    local files
    files=/dev/shm/urnic-0-$(stat -Lc %i /proc/self/ns/net)
    [[ $(run_on a cat /sys/class/infiniband/urnic0/node_type) == '1: CA' && -d $files ]] && until_true no_agent && [[ ! -e $files ]]
}

# As logind does to /dev/shm when a user logs out.
files_come_back() {
    run_on a sh -c "test -e /dev/infiniband && rm -r /dev/shm/urnic-0-$(stat -Lc %i /proc/self/ns/net) &&
        cat /sys/class/infiniband/urnic0/node_type"
}

foreground_agent() {
    "$URNIC" agent &
    local agent=$!
    until_true grep -q '@urnic/' /proc/net/unix && fails 1 'already running' agent && kill "$agent" && wait "$agent"
}

explains() {
    ! OPTIONS=--explain run_on a ibv_rc_pingpong -r 99999 2>"$WORK/client" &&
        shows client '^urnic: create_qp refused: max_recv_wr is 99999; urnic allows 32768 \['
}

# doctor_with_apparmor VALUE
doctor_with_apparmor() {
    unshare -m sh -c "mount -t tmpfs none /proc/sys/kernel && echo $1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns &&
        exec '$URNIC' doctor" >"$WORK/client"
}

names_apparmor() {
    doctor_with_apparmor 1 && shows client '^advice AppArmor.*userns=0' && doctor_with_apparmor 0 && lacks client AppArmor
}

check "doctor names AppArmor's limit" names_apparmor
check '--explain gives the cause and the numbers' explains
check 'port 4791 in use' port_in_use
check "the exit status is the program's" keeps_status
check 'env and --name' prints 'mine0' through_env
check 'a copy of bin and lib works' prints 'PORT_ACTIVE' from_a_copy
check 'GID 0 is the main address' prints 'GID\[  0\].*::ffff:198.51.100.1, RoCE v2' run_on a ibv_devinfo -v
check 'no socket without --netdev' closed_by_default
check 'a remote address without --netdev' remote_without_netdev
check 'files that were removed under the agent come back' prints '1: CA' files_come_back
check 'the agent ends when idle, and removes its files' agent_leaves_nothing
check 'an agent in the foreground' foreground_agent
check 'the exports match libibverbs' "$TESTS/cli/exports.sh" "$BUILD/lib/liburnic.so" "$(cc -print-file-name=libibverbs.so.1)"
finish
