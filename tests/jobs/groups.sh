#!/bin/bash
# An instance that a group shares. It takes root to be three users.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
((EUID == 0)) || { echo "skipped: it needs root"; exit 77; }
[[ ${URNIC_ISOLATED-} ]] || URNIC_ISOLATED=1 exec unshare -n "$0"
isolate "$@"
begin_as_typed
chmod 755 "$WORK"
cp -r "$BUILD/bin" "$BUILD/lib" "$BUILD/tests/jobs_leaky" "$WORK"
URNIC=$WORK/bin/urnic
GROUP=65520
DAEMON=(setpriv --reuid=65521 "--regid=$GROUP" --clear-groups timeout 60 "$URNIC")
TESTER=(setpriv --reuid=65522 --regid=65522 "--groups=65519,$GROUP" timeout 60 "$URNIC")
OUTSIDER=(setpriv --reuid=65523 --regid=65523 --clear-groups timeout 60)

# agent_of INSTANCE
agent_of() { ss -Hxlp "src @urnic/g$GROUP/0$1" | grep -oP 'pid=\K[0-9]+' | head -n 1 | grep .; }

# serves OPTION...: the daemon's user listens, as $!.
serves() {
    "${DAEMON[@]}" run "$@" -- rping -s -V -C 5 -S 60000 &
    children+=($!)
    "${DAEMON[@]}" wait --port 7174 "$@"
}

connects() { "${TESTER[@]}" run "$@" -- rping -c -V -C 5 -S 60000 -a 127.0.0.1; }

refusal_names_the_other_user() {
    serves --instance own && ! connects --instance own 2>"$WORK/client" && shows client '^urnic: .*user 65521 has an agent.*--group'
    local status=$?
    kill $! "$(ss -Hxlp 'src @urnic/65521/0/own' | grep -oP 'pid=\K[0-9]+' | head -n 1)"
    return "$status"
}

others_stay_out() {
    ! "${OUTSIDER[@]}" "$URNIC" run -- rping -c -C 1 -a 127.0.0.1 &&
        exits 2 "${OUTSIDER[@]}" "$URNIC" run --group "$GROUP" true && shows client 'a group that this user is in' &&
        "${OUTSIDER[@]}" /usr/bin/python3 -c 'import socket, sys
s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
s.connect("\0urnic/g%s/0" % sys.argv[1])
assert s.recv(9999) == b""' "$GROUP"
}

members_connect() {
    "${DAEMON[@]}" agent --group "$GROUP" &
    children+=($!)
    # The agent's own user needs no option. Another member has to ask.
    until_true agent_of '' && serves || return
    local listener=$!
    others_stay_out && ! connects 2>"$WORK/client" && shows client "with --group $GROUP" &&
        prints '^listening' "${TESTER[@]}" stat --group "$GROUP" && connects --group "$GROUP" && wait "$listener"
}

roots_agent_needs_no_option() {
    "$URNIC" agent --group "$GROUP" --instance root &
    children+=($!)
    until_true agent_of /root && serves --instance root && connects --instance root && wait $!
}

starts_by_itself_and_again() {
    serves --group "$GROUP" --instance lazy && kill -9 "$(agent_of /lazy)" &&
        "${TESTER[@]}" wait --port 7174 --group "$GROUP" --instance lazy && connects --group "$GROUP" --instance lazy && wait $!
}

a_lab_admits_only_its_user() {
    "${DAEMON[@]}" lab --hosts 1 -- sleep 60 &
    local lab=$!
    children+=("$lab")
    is node1 "${DAEMON[@]}" on --lab "$lab" node1 hostname && exits 125 "${TESTER[@]}" on node1 true && shows client 'none is running' &&
        exits 125 "${TESTER[@]}" stat --lab "$lab" && shows client "another user's" && exits 125 "$URNIC" on --lab "$lab" node1 true
}

check "without a group, a refusal names the other user's agent" refusal_names_the_other_user
check 'two members connect, and a third user cannot' members_connect
check "members join root's agent unasked" roots_agent_needs_no_option
check "a group's agent starts on demand, and again after its death" starts_by_itself_and_again
check "another user's finding fails the job" exits 9 "$URNIC" run --error-exitcode 9 -- "${OUTSIDER[@]}" sh -c "'$WORK/jobs_leaky'; true"
check 'a lab admits only its own user' a_lab_admits_only_its_user
finish
