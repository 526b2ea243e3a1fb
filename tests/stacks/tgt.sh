#!/bin/bash
# tgt's iSER target, with libiscsi's programs as its initiator, on one host and between two.
# shellcheck source=tests/stacks/stacks.sh
source "$(dirname "$0")/stacks.sh"
use_prefix tgt
need iscsi-inq iscsi-test-cu
begin "$@"
counted_hosts
export TGT_IPC_SOCKET=$WORK/tgtd
TARGET=iqn.2001-04.com.example:disk
INITIATOR=iqn.2001-04.com.example:client

admin() { tgtadm --lld iser "$@"; }

starts() {
    head -c 4M /dev/urandom >"$WORK/disk"
    LIMIT=300 start_on "$SERVER_HOST" "$WORK/target" tgtd -f
    tgtd=$!
    until_true admin --op show --mode target &&
        admin --op new --mode target --tid 1 --targetname "$TARGET" &&
        admin --op new --mode logicalunit --tid 1 --lun 1 --backing-store "$WORK/disk" &&
        admin --op bind --mode target --tid 1 --initiator-address ALL &&
        admin --op bind --mode target --tid 1 --initiator-name "$INITIATOR"
}

# initiator PROGRAM ARG... On busy cores the target can be ahead of its receives, and then sends again.
initiator() {
    LD_PRELOAD=$BUILD/tests/libkeep_context.so run_on a "$@" -i "$INITIATOR" "iser://$ADDRESS/$TARGET/1" >"$WORK/client" 2>&1 &&
        EXCUSED='SEND_ONLY refused: no receive is posted' is_quiet "$WORK/client"
}

logs_in_40_times() {
    local login
    for login in {1..40}; do
        echo "login $login"
        initiator iscsi-inq && shows client '^Product:VIRTUAL-DISK' || return
    done
}

# passes TEST: iscsi-test-cu counts a test that it skips as passed.
passes() {
    initiator iscsi-test-cu --dataloss --test "ALL.$1" && shows client '^ +tests +1 +1 +1 +0 ' && lacks client "SKIPPED.*${1%%[0-9]*}"
}

# That test fills the first and the last 256 blocks with 0xa6.
writes_reach_the_disk() {
    passes Write10.Simple && cmp -n $((256 * 512)) "$WORK/disk" <(tr '\0' '\246' </dev/zero)
}

has_no_session() { admin --op show --mode target >"$WORK/server" && lacks server 'I_T nexus:'; }

# tgtd frees a session once its receives are flushed and its time-wait has ended.
# It pings each connection every 5 s, even one whose initiator has just logged out and gone.
stops() {
    until_true has_no_session && admin --op delete --mode target --tid 1 && tgtadm --op delete --mode system &&
        wait "$tgtd" && EXCUSED='dropped RC SEND_ONLY: no process on this host' is_quiet "$WORK/target"
}

for where in local ipv4; do
    use_explained "$where"
    check "$where: tgtd starts" starts
    check "$where: 40 logins of 40" receives $((40 * 512)) logs_in_40_times
    # These read 1 to 256 blocks of random bytes, and send them back for the target to compare with its disk.
    check "$where: what is read is what the disk holds" receives $((16 << 20)) passes Verify10.Simple
    check "$where: a changed byte is noticed" receives $((16 << 20)) passes Verify10.Mismatch
    check "$where: writes reach the disk" receives $((16 << 20)) writes_reach_the_disk
    check "$where: tgtd stops" stops
done
finish
