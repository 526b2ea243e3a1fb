#!/bin/bash
# What another user can and cannot do. It takes root to be two users.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
((EUID == 0)) || { echo "skipped: it needs root"; exit 77; }
[[ ${URNIC_ISOLATED-} ]] || URNIC_ISOLATED=1 exec unshare -n "$0"
begin "$@"
chmod 755 "$WORK"
cp -r "$BUILD/bin" "$BUILD/lib" "$WORK"
URNIC=$WORK/bin/urnic
OWNER=(setpriv --reuid=65532 --regid=65532 --clear-groups timeout 60)
STRANGER=(setpriv --reuid=65533 --regid=65533 --clear-groups timeout 60)
FILES=/dev/shm/urnic-65532-$(stat -Lc %i /proc/self/ns/net)

# It takes the agent's first name before the agent does, and reports whatever it is sent.
"${STRANGER[@]}" /usr/bin/python3 -uc 'import socket
s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
s.bind("\0urnic/65532/0")
s.listen()
print("posing")
while True:
    if s.accept()[0].recv(9999): print("heard something")' >"$WORK/poser" &
children+=($!)
until_true shows poser posing

# shellcheck disable=SC2016 # the inner shell expands it
"${OWNER[@]}" "$URNIC" run -- sh -c 'cat /sys/class/infiniband/urnic0/node_type; echo $$; exec rping -s -P' >"$WORK/owner" &
children+=($!)
until_true shows owner '^[0-9]+$'
OWNER_PID=$(tail -n 1 "$WORK/owner")

poser_is_passed_over() {
    until_true "${OWNER[@]}" "$URNIC" run -- rping -c -V -C 3 -a 127.0.0.1 && lacks poser heard
}

agent_hangs_up() {
    "${STRANGER[@]}" /usr/bin/python3 -c 'import socket
s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
s.connect("\0urnic/65532/1")
assert s.recv(9999) == b""'
}

files_and_rings_are_closed() {
    [[ -d $FILES ]] && grep urnic-shared "/proc/$OWNER_PID/maps" || return
    ! "${STRANGER[@]}" ls "$FILES" && ! "${STRANGER[@]}" ls "/proc/$OWNER_PID/map_files" "/proc/$OWNER_PID/fd"
}

sees_nothing() {
    prints '^No program' "${STRANGER[@]}" "$URNIC" stat && ! "${STRANGER[@]}" "$URNIC" fault fatal &&
        ! "${STRANGER[@]}" "$URNIC" run -- rping -c -C 1 -a 127.0.0.1 2>"$WORK/client" && shows client 'REJECTED, error 8'
}

check 'one who poses as the agent is passed over, and told nothing' poser_is_passed_over
check 'the agent hangs up on another user' agent_hangs_up
check 'its files and the rings are closed to them' files_and_rings_are_closed
check 'their urnic reaches none of our programs' sees_nothing
finish
