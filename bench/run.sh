#!/bin/bash
# The benchmark: urnic and its peers, interleaved. README.md here has the method.
#   ROUNDS=5   ONLY='local mlx5 touch events counts valkey lab veth small crowd costs guest'   JSON=FILE   PLOTS=DIRECTORY
set -uo pipefail
BENCH=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/hosts.sh
source "$BENCH/../scripts/hosts.sh"
ROUNDS=${ROUNDS:-5}
ONLY=${ONLY:-local mlx5 touch events counts valkey lab veth small crowd costs guest}
VALKEY=${STACKS-}/valkey-optimised/bin
GUEST=$BENCH/../tests/interop/rxe-guest
MIB=1048576

# The guest's first run fetches a kernel, for which the namespace has no network.
if [[ $ONLY == *guest* && -z ${URNIC_ISOLATED-} ]] && ! "$GUEST" -- true 2>/dev/null; then
    echo "No guest rows: they need the packages of 'make test-interop'." >&2
    export ONLY=${ONLY/guest/}
fi
if [[ $ONLY == *valkey* && ! -x $VALKEY/valkey-server && -z ${URNIC_ISOLATED-} ]]; then
    "$BENCH/../scripts/stacks" "${STACKS-}" bench >&2
fi
if [[ $ONLY == *valkey* && ! -x $VALKEY/valkey-server ]]; then
    echo "No Valkey row: a Valkey that has RDMA could not be built." >&2
    export ONLY=${ONLY/valkey/}
fi
isolate "$@" || { echo "The benchmark needs user namespaces, which this host forbids." >&2; exit 1; }
make_work_directory
exec 3>"$WORK/samples"

# record NAME VALUE...: a run that gave no figure counts as failed.
record() {
    [[ ${2-} ]] || { echo "$1 failed:"; tail -n 5 "$WORK/client"; } >&2
    echo "$1 ${2:-nan}" >&3
}

latency() {
    perftest "$2" -s "${3:-8}" -n "${4:-100000}"
    record "$1" "$(result 5)"
}

bandwidth() {
    perftest "$2" -s "$3" -n "$4" --report_gbits
    record "$1" "$(result 4)"
}

# ucx NAME TEST SIZE COUNT AWK-EXPRESSION
ucx() {
    next_port
    UCX_TLS=posix,cma,self WITHOUT_URNIC=1 pair "$PORT" ucx_perftest -p "$PORT" -- \
        ucx_perftest 127.0.0.1 -p "$PORT" -t "$2" -s "$3" -n "$4" -w $(($4 / 10))
    record "$1" "$(awk "/^Final:/ { print $5 }" "$WORK/client")"
}
# shellcheck disable=SC2016 # these are awk's
UCX_US='$3' UCX_GBPS='$7 * 1048576 * 8 / 1e9' UCX_MILLIONS='$9 / 1e6'

tcp() {
    next_port
    WITHOUT_URNIC=1 pair "$PORT" iperf3 -s -1 -p "$PORT" -- iperf3 -c "$TCP_ADDRESS" -p "$PORT" -t 1 -l 1M -f g
    record "$1" "$(awk '/receiver/ { print $7 }' "$WORK/client")"
}

bare_udp() {
    WITHOUT_URNIC=1 start_on "$SERVER_HOST" "$WORK/server" "$BUILD/bench/bare" "$2"
    sleep 0.2
    WITHOUT_URNIC=1 run_on "$CLIENT_HOST" "$BUILD/bench/bare" "$2" "$TCP_ADDRESS" >"$WORK/client"
    wait $!
    record "$1" "$(awk '{ print $1 }' "$WORK/server")"
}

# prototype NAME PAYLOAD: the better of its two ways.
prototype() {
    local way
    for way in copy gather; do
        WITHOUT_URNIC=1 start_on "$SERVER_HOST" "$WORK/$way" "$BUILD/bench/prototype" $way "$2"
        sleep 0.2
        WITHOUT_URNIC=1 run_on "$CLIENT_HOST" "$BUILD/bench/prototype" $way "$2" "$TCP_ADDRESS" >"$WORK/client"
        wait $!
    done
    record "$1" "$(sort -g "$WORK/copy" "$WORK/gather" | tail -n 1)"
}

# valkey NAME SERVER-ARG... -- CLIENT-ARG...: thousands of GETs a second, at valkey-benchmark's defaults.
valkey() {
    local name=$1 server=()
    while shift && [[ $1 != -- ]]; do server+=("$1"); done
    start_on a "$WORK/server" "$VALKEY/valkey-server" --protected-mode no --save '' "${server[@]}"
    until_true grep -q 'Ready to accept' "$WORK/server"
    run_on a "$VALKEY/valkey-benchmark" -t set,get --csv "${@:2}" >"$WORK/client" 2>&1
    kill $! && wait $!
    record "$name" "$(awk -F '"' '$2 == "GET" { print $4 / 1000 }' "$WORK/client")"
}

here() { CLIENT_HOST=a SERVER_HOST=a OPTIONS='' TCP_ADDRESS=127.0.0.1; }
between() { CLIENT_HOST=$1 SERVER_HOST=$2 OPTIONS='--netdev eth0' TCP_ADDRESS=198.51.100.2; }

round_local() {
    local size verb median p99
    here
    latency read_lat ib_read_lat
    latency send_lat ib_send_lat
    ucx ucx_lat tag_lat 8 300000 "$UCX_US"
    record ring_lat "$("$BUILD/bench/ring" lat)"
    perftest ib_atomic_lat -n 100000
    record atomic_lat "$(result 5)"
    latency write_lat ib_write_lat
    record write_lat_p99 "$(result 8)"
    read -r median p99 < <("$BUILD/bench/bare" writev)
    record writev_lat "$median"
    record writev_lat_p99 "$p99"
    record ring_bw "$("$BUILD/bench/ring" bw)"
    for size in 65536 $MIB; do
        ucx "ucx_bw_$size" tag_bw "$size" $((4000 * MIB / size)) "$UCX_GBPS"
        for verb in write send read; do
            bandwidth "${verb}_bw_$size" "ib_${verb}_bw" "$size" $((4000 * MIB / size))
        done
    done
    ucx ucx_bw_large tag_bw $((16 * MIB)) 250 "$UCX_GBPS"
    bandwidth write_bw_large ib_write_bw $((16 * MIB)) 250
    perftest ib_write_bw -s 8 -n 3000000
    record write_rate "$(result 5)"
    ucx ucx_rate tag_bw 8 3000000 "$UCX_MILLIONS"
    record ring_rate "$("$BUILD/bench/ring" rate 1)"
    record ring_many_qps_rate "$("$BUILD/bench/ring" rate 10000)"
}

# direct NAME TRANSPORT TEST SIZE COUNT AWK-EXPRESSION: UCX on urnic as a ConnectX.
direct() {
    next_port
    UCX_TLS=$2 OPTIONS=--mlx5dv pair "$PORT" ucx_perftest -p "$PORT" -- \
        ucx_perftest 127.0.0.1 -p "$PORT" -t "$3" -s "$4" -n "$5" -w $(($5 / 10))
    record "$1" "$(awk "/^Final:/ { print $6 }" "$WORK/client")"
}

# alone NAME TRANSPORT TEST COUNT AWK-EXPRESSION: one process is both ends, which leaves a core free.
alone() {
    UCX_TLS=$2 OPTIONS=--mlx5dv run_on a ucx_perftest -l -t "$3" -s 8 -n "$4" -w $(($4 / 10)) >"$WORK/client" 2>&1
    record "$1" "$(awk "/^Final:/ { print $5 }" "$WORK/client")"
}

round_mlx5() {
    local transport
    here
    for transport in rc_x rc_v; do
        direct "${transport}_bw" $transport tag_bw $MIB 3000 "$UCX_GBPS"
        direct "${transport}_lat" $transport tag_lat 8 20000 "$UCX_US"
        direct "${transport}_rate" $transport tag_bw 8 500000 "$UCX_MILLIONS"
        alone "${transport}_alone_lat" $transport ucp_get 50000 "$UCX_US"
        alone "${transport}_alone_rate" $transport ucp_put_bw 1000000 "$UCX_MILLIONS"
    done
}

round_touch() {
    local size
    here
    for size in 65536 $MIB $((4 * MIB)) $((16 * MIB)); do
        record "touch_$size" "$(run_on a "$BUILD/bench/messages" touch "$size" 2>"$WORK/client")"
        record "touch_ring_$size" "$(OPTIONS='--one-copy off' run_on a "$BUILD/bench/messages" touch "$size" 2>"$WORK/client")"
    done
}

# figures NAME... -- COMMAND...: a name for each figure that it prints.
figures() {
    local names=() values=() i
    while [[ $1 != -- ]]; do names+=("$1") && shift; done
    read -ra values < <("${@:2}" 2>"$WORK/client")
    for i in "${!names[@]}"; do record "${names[i]}" "${values[i]-}"; done
}

first_core() { awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status; }

round_events() {
    local cores pin=() way
    here
    for cores in 2 1; do
        ((cores == 2)) || pin=(taskset -c "$(first_core)")
        for way in events loop; do
            figures "${way}_lat_$cores" "${way}_sleeps_$cores" -- run_on a "${pin[@]}" "$BUILD/bench/messages" $way 30000
        done
        record "tcp_lat_$cores" "$("${pin[@]}" "$BUILD/bench/bare" tcp-lat)"
    done
}

round_counts() {
    local writes=64000
    here
    run_on a valgrind -q --tool=callgrind --fair-sched=yes '--toggle-collect=counted_writes*' "--callgrind-out-file=$WORK/calls" \
        "$BUILD/bench/messages" writes $writes
    record write_instructions "$(awk -v writes=$writes '/^(summary|totals):/ { print $2 / writes; exit }' "$WORK/calls")"
}

allreduce() {
    timeout -k 2 120 "$URNIC" lab --hosts "$1" -- mpirun -np "$1" "${@:2}" "$WORK/allreduce" </dev/null | sed -n 's/^times //p'
}

round_lab() {
    local hosts
    [[ -x $WORK/allreduce ]] || mpicc -O2 -o "$WORK/allreduce" "$BENCH/allreduce.c"
    for hosts in 2 8; do
        figures "allreduce_small_$hosts" "allreduce_large_$hosts" -- allreduce $hosts
        figures "tcp_small_$hosts" "tcp_large_$hosts" -- allreduce $hosts --mca pml ob1 --mca btl tcp,self
    done
}

round_valkey() {
    here
    valkey valkey_rdma --port 0 --rdma-bind 127.0.0.1 --rdma-port 6379 -- --rdma -h 127.0.0.1
    WITHOUT_URNIC=1 valkey valkey_tcp --port 6379 -- -h 127.0.0.1
}

round_veth() {
    between b c
    tcp tcp_9000
    bandwidth veth_write_bw ib_write_bw $MIB 2500
    bandwidth veth_read_bw ib_read_bw $MIB 2500
    prototype prototype_4096 4096
    bare_udp udp_bw udp-bw
    latency veth_send_lat ib_send_lat 8 50000
    latency veth_write_lat ib_write_lat 8 20000
    bare_udp udp_lat udp-lat
    bare_udp udp_unconnected_lat udp-unconnected
    between d e
    tcp tcp_1500
    bandwidth veth_1500_write_bw ib_write_bw $MIB 2000
    prototype prototype_1024 1024
}

round_small() {
    between b c
    bandwidth large_buffers_bw ib_write_bw $MIB 2000
    OPTIONS+=' --fault loss=1%,seed=1' bandwidth lossy_bw ib_write_bw $MIB 500
    between f g
    LD_PRELOAD=$BUILD/bench/libsmall_buffers.so bandwidth small_buffers_bw ib_write_bw $MIB 2000
}

one_of_four() {
    perftest ib_write_bw -s $MIB -D 4 -f 1 --report_gbits && result 4
}

round_crowd() {
    local sender pids=()
    between b c
    bandwidth one_sender_bw ib_write_bw $MIB 2000
    for sender in 1 2 3 4; do
        mkdir -p "$WORK/$sender"
        local directory=$WORK/$sender
        WORK=$directory PORT=$((30000 + sender)) one_of_four >"$directory/rate" &
        pids+=($!)
    done
    wait "${pids[@]}"
    record four_senders_bw "$(cat "$WORK"/?/rate | awk '{ sum += $1 } END { if (NR == 4) print sum }')"
    record slowest_sender_bw "$(sort -g "$WORK"/?/rate | head -n 1)"
}

# cost MEASURE COUNT NAME...: a name for each figure that it prints.
cost() { figures "${@:3}" -- run_on a "$BUILD/bench/costs" "$1" "$2"; }

# milliseconds TIMES COMMAND...
milliseconds() {
    local began=${EPOCHREALTIME/./} i
    for ((i = 0; i < $1; i++)); do "${@:2}" >/dev/null || return; done
    awk "BEGIN { print $((${EPOCHREALTIME/./} - began)) / 1000 / $1 }"
}

round_costs() {
    here
    cost qps 1 one_qp_rate
    cost qps 10000 many_qps_rate idle_qp_kib
    cost threads 1 one_thread_rate
    cost threads 2 two_threads_rate
    # The same work with nothing of ours in common: what remains is the machine's.
    record two_processes_rate "$({ run_on a "$BUILD/bench/costs" threads 1 & run_on a "$BUILD/bench/costs" threads 1; } | sort -g | head -n 1)"
    cost all-to-all 32 all_to_all_bw all_to_all_mib
    cost idle 2 idle_percent
    cost register 1 register_ms
    cost connections 2000 connections
    record launch_ms "$(awk "BEGIN { print $(milliseconds 100 "$URNIC" run /bin/true) - $(milliseconds 100 /bin/true) }")"
    # A new namespace has no agent yet.
    record cold_devinfo_ms "$(milliseconds 1 unshare -n "$URNIC" run ibv_devinfo)"
}

round_sizes() {
    local size
    here
    for size in 8 64 512 4096 32768 262144 $MIB; do
        latency "size_lat_urnic_$size" ib_send_lat "$size" $((size > 4096 ? 1000 : 20000))
        ucx "size_lat_UCX_$size" tag_lat "$size" $((size > 4096 ? 1000 : 20000)) "$UCX_US"
        bandwidth "size_bw_urnic_$size" ib_write_bw "$size" $((2000 * MIB / (size + 2048)))
        ucx "size_bw_UCX_$size" tag_bw "$size" $((2000 * MIB / (size + 2048))) "$UCX_GBPS"
    done
}

two_hosts 9000 b c
two_hosts 1500 d e
two_hosts 9000 f g
for host in f g; do
    LD_PRELOAD=$BUILD/bench/libsmall_buffers.so nsenter -t "${host_pid[$host]}" -n "$URNIC" agent &
    children+=($!)
done

for ((round = 1; round <= ROUNDS; round++)); do
    echo "round $round of $ROUNDS" >&2
    for part in ${ONLY/guest/} ${PLOTS:+sizes}; do "round_$part"; done
done
if [[ $ONLY == *guest* ]]; then
    echo "in the guest" >&2
    cp -r "$BUILD/bin" "$BUILD/lib" "$BENCH/guest.sh" "$WORK"
    "$GUEST" --mtu 9000 --share "$WORK" --timeout 900 -- "$WORK/guest.sh" "$WORK/bin/urnic" "$ROUNDS" >&3
fi
python3 "$BENCH/report.py" "$WORK/samples" ${JSON:+--json "$JSON"} ${PLOTS:+--plots "$PLOTS"}
