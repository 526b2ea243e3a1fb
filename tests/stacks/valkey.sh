#!/bin/bash
# Valkey over RDMA, with its own clients, on one host and between two. The server has no TCP port.
# shellcheck source=tests/stacks/stacks.sh
source "$(dirname "$0")/stacks.sh"
use_prefix valkey
begin "$@"
counted_hosts

# Valkey destroys a connection's CQ, channel and PD before its QP, which Linux refuses too.
EXCUSED='(destruction of a (CQ|PD)|destroy_comp_channel) refused'

# client PROGRAM ARG...: its output stays apart from its errors, which go where `check` shows them.
client() {
    run_on a "$1" --rdma -h "$ADDRESS" -p 6379 "${@:2}" >"$WORK/client" 2>"$WORK/server" && is_quiet "$WORK/server"
}

starts() {
    LIMIT=300 start_on "$SERVER_HOST" "$WORK/valkey" valkey-server --port 0 --rdma-bind "$ADDRESS" --rdma-port 6379 \
        --protected-mode no --dir "$WORK" --dbfilename "$where.rdb" --save ''
    valkey=$!
    until_true shows valkey 'Ready to accept connections rdma'
}

# keeps BYTES. valkey-cli prints a newline after the value.
keeps() {
    head -c "$1" /dev/urandom >"$WORK/value"
    client valkey-cli -x set key <"$WORK/value" && shows client '^OK$' &&
        client valkey-cli --raw get key && cmp "$WORK/client" <(cat "$WORK/value" - <<<'')
}

counts_every_increment() {
    client valkey-benchmark -q -c 8 -n 20000 incr total && client valkey-cli get total && shows client '^20000$'
}

# The server forks to save, with its connections open.
saves_in_a_child() {
    client valkey-cli bgsave && until_true shows valkey 'Background saving terminated with success' && keeps 70001
}

stops() { kill "$valkey" && until_true shows valkey 'ready to exit' && is_quiet "$WORK/valkey"; }

for where in local ipv4; do
    use_explained "$where"
    check "$where: the server starts" starts
    # The last is longer than the ring that each end offers the other.
    for size in 1 70001 5000001; do
        check "$where: a value of $size bytes" receives "$size" keeps "$size"
    done
    check "$where: 20000 increments from 8 connections" receives $((20000 * 25)) counts_every_increment
    check "$where: it serves after a fork" saves_in_a_child
    check "$where: the server stops" stops
    wait "$valkey"
done
finish
