# shellcheck shell=bash
# What the test scripts share. CTest sets BUILD.
set -uo pipefail

TESTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/hosts.sh
source "$TESTS/../scripts/hosts.sh"
failures=0
# ThreadSanitizer would sleep for a second at each exit.
export TSAN_OPTIONS=die_after_fork=0:atexit_sleep_ms=0 URNIC_ASSERT=1
# On busy cores perftest can fail to calibrate its clock, and prints inf. No test reads the time.
RESULT_ROW='^ *[0-9]+ +[0-9]+ +([0-9]+\.[0-9]+|inf)'

# In CI nothing may be skipped.
skip() {
    echo "skipped: $*"
    [[ -z ${CI-} ]] || exit 1
    exit 77
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || skip "$program is not installed"
    done
}

# XRC programs leave files with fixed names, which the next user could not open. Lists those that are not there yet.
xrc_files_to_come() {
    local file
    for file in /tmp/xrc_domain{,_server,_client}; do
        [[ -e $file ]] || echo "$file"
    done
}

# begin "$@": for a test that makes hosts of its own.
begin() {
    isolate "$@" || skip "this host forbids user namespaces"
    make_work_directory
}

# The same for a test that can do without, on this host.
begin_anywhere() {
    isolate "$@" || true
    make_work_directory
}

# check NAME COMMAND...
check() {
    local name=$1 began=$SECONDS
    shift
    rm -f "$WORK/server" "$WORK/client"
    if "$@" >"$WORK/check" 2>&1; then
        echo "ok: $name ($((SECONDS - began)) s)"
    else
        echo "FAILED: $name"
        tail -n 15 "$WORK/check" "$WORK/server" "$WORK/client" 2>/dev/null | cut -c -300
        failures=$((failures + 1))
    fi
}

# Whether to try the long variants too. Such a test is labelled in schedule.cmake.
soaking() { [[ ${SOAK-} ]]; }

finish() { exit $((failures > 0)); }

shows() { grep -qE -- "$2" "$WORK/$1"; }
# A log that was never written proves nothing.
lacks() { [[ -e $WORK/$1 ]] && ! shows "$@"; }

# Where the server is: on host a itself, or on host b over IPv4 or IPv6.
# shellcheck disable=SC2034 # the tests read these
use() {
    case $1 in
        local) SERVER_HOST=a OPTIONS='' ADDRESS=127.0.0.1 GID=0 ;;
        local6) SERVER_HOST=a OPTIONS='' ADDRESS=::1 GID=0 ;;
        ipv4) SERVER_HOST=b OPTIONS='--netdev eth0' ADDRESS=198.51.100.2 GID=0 ;;
        ipv6) SERVER_HOST=b OPTIONS='--netdev eth0' ADDRESS=2001:db8::2 GID=1 ;;
    esac
    # These programs exchange their parameters over IPv4, whatever the GID.
    TCP_ADDRESS=$([[ $SERVER_HOST == a ]] && echo 127.0.0.1 || echo 198.51.100.2)
}

# pingpong PROGRAM ARG...
pingpong() {
    next_port
    pair "$PORT" "$@" -g "$GID" -p "$PORT" -- "$@" -g "$GID" -p "$PORT" "$TCP_ADDRESS" &&
        shows client ' iters in ' && shows server ' iters in ' && lacks server 'invalid data'
}

# rping_verifies SIZE
rping_verifies() {
    pair cm rping -s -V -C 20 -S "$1" -a "$ADDRESS" -- rping -c -V -v -C 20 -S "$1" -a "$ADDRESS" &&
        shows client 'rdma-ping-19' && lacks client 'mismatch'
}

# completes PROGRAM PATTERN SERVER-ARG...
completes() {
    local program=("$1") SERVER_SAYS=''
    # With several connections, an early client is half refused, and that ends these servers.
    [[ $1 != ucmatose && $1 != udaddy ]] || program=(stdbuf -oL "$1") SERVER_SAYS='starting server'
    pair cm "${program[@]}" "${@:3}" -b "$ADDRESS" -- "$1" "${@:3}" -s "$ADDRESS" && shows client "$2" && shows server "$2"
}

# multicast GROUP RECEIVER SENDER [SENDER-ARG]...
multicast() {
    start_on "$SERVER_HOST" "$WORK/server" stdbuf -oL mckey -m "$1" -b "$2" -C 20
    local receiver=$!
    until_true shows server 'joined dgid' && run_on a mckey -m "$1" -b "$3" -C 20 -s "${@:4}" >"$WORK/client" &&
        wait "$receiver" && shows server 'return status 0'
}

# A client in the background, as $!, whose pings show in an emptied $WORK/client.
start_endless_rping() {
    : >"$WORK/client"
    run_client cm stdbuf -oL rping -c -v -a "$ADDRESS" &
}

sees_the_kill() {
    # shellcheck disable=SC2016 # the inner shell expands it
    start_on "$SERVER_HOST" "$WORK/server" sh -c 'echo $$ >"$0"; exec rping -s -a "$1"' "$WORK/pid" "$ADDRESS"
    await_listener "$SERVER_HOST"
    start_endless_rping
    local caller=$!
    until_true shows client 'rdma-ping-3' && kill -9 "$(<"$WORK/pid")"
    wait "$caller"
    shows client 'DISCONNECT EVENT'
}

# Debian 13's is built with MPI, and expects to be one of its ranks unless its input is a terminal.
# shellcheck disable=SC2016 # the inner shell expands it
UCX_PERFTEST=(sh -c 'exec ucx_perftest "$@" </dev/ptmx' sh)

# ucx TRANSPORTS ARG...
ucx() {
    next_port
    UCX_TLS=$1 pair "$PORT" "${UCX_PERFTEST[@]}" -p "$PORT" -- \
        "${UCX_PERFTEST[@]}" "$TCP_ADDRESS" -p "$PORT" -n 300 -w 10 "${@:2}" &&
        shows client '^Final: +300 ' && lacks client 'ERROR'
}

# fi_pingpong_on ENDPOINT
fi_pingpong_on() {
    next_port
    # rxm can lose its last completion to the peer's exit (docs/compatibility.md). This keeps it from looking then.
    [[ $1 != rdm ]] || local -x FI_OFI_RXM_CM_PROGRESS_INTERVAL=2000000
    pair "$PORT" fi_pingpong -p verbs -c -e "$1" -B "$PORT" -- fi_pingpong -p verbs -c -e "$1" -P "$PORT" "$TCP_ADDRESS" &&
        shows client '^1k +10 +=10 '
}

# Debian's Open MPI avoids UCX unless told.
MPI=(mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ucx --mca btl self --mca pml_ucx_tls any
    --mca pml_ucx_devices any -x 'UCX_TLS=rc_verbs,ud_verbs,self')

# mpi RANKS: runs $WORK/collectives.
mpi() {
    run_on a "${MPI[@]}" -np "$1" "$WORK/collectives" >"$WORK/client" 2>&1 && shows client "^$1 ranks agree up to 4194304 bytes"
}

# Writes $WORK/enter-b, for mpirun to use in place of ssh. With its own name and IPC, host b is another machine
# to MPI and to UCX.
make_remote_shell() {
    cat >"$WORK/enter-b" <<END
#!/bin/sh
shift
exec nsenter -t ${host_pid[b]} -n unshare -ui sh -c "hostname b; \$*"
END
    chmod +x "$WORK/enter-b"
}

# prints PATTERN COMMAND...
prints() { "${@:2}" >"$WORK/client" 2>&1 && shows client "$1"; }

# fails STATUS PATTERN ARG...: urnic ends with that status, and one line on stderr.
fails() {
    "$URNIC" "${@:3}" >"$WORK/server" 2>"$WORK/client"
    (($? == $1)) && [[ ! -s $WORK/server && $(wc -l <"$WORK/client") == 1 ]] && shows client "^urnic: .*$2"
}

# sniff COMMAND...: records what crosses host a's eth0 meanwhile in $WORK/capture.
sniff() {
    # The last capture has the markers too.
    : >"$WORK/capture"
    HOME=$WORK timeout 200 dumpcap -q -i eth0 -B 64 -w - >"$WORK/capture" 2>"$WORK/dumpcap" &
    local dumpcap=$! status=0
    until_true marked before && "$@" && until_true marked after || status=1
    kill "$dumpcap"
    wait "$dumpcap"
    return "$status"
}

# Whether a marker has reached the capture file.
marked() {
    echo "marker-$1" >/dev/udp/198.51.100.2/9
    grep -qa "marker-$1" "$WORK/capture"
}

# decoded FILTER FIELD [TSHARK-ARG]...: the field's values in $WORK/capture, each once.
decoded() {
    HOME=$WORK tshark -r "$WORK/capture" --disable-protocol rpcordma -Y "$1" -T fields -e "$2" "${@:3}" 2>/dev/null |
        sort -u | sort -n | xargs
}

# Occupies every core until stop_hogs.
start_hogs() {
    hogs=()
    for _ in $(seq "$(nproc)"); do
        timeout 600 sh -c 'while :; do :; done' &
        hogs+=($!)
    done
    children+=("${hogs[@]}")
}

stop_hogs() { kill "${hogs[@]}"; }

# lose PERCENT: host a drops that share of the RoCE packets, both ways. 0 ends it.
lose() {
    nft flush ruleset
    (($1 == 0)) || nft -f - <<END
table inet lossy {
    chain in { type filter hook input priority 0; udp dport 4791 numgen random mod 100 < $1 counter drop; }
    chain out { type filter hook output priority 0; udp dport 4791 numgen random mod 100 < $1 counter drop; }
}
END
}

# For a test that runs urnic's commands as a user types them. A sanitizer's runtime then goes into every program.
begin_as_typed() {
    unshare -Urn true 2>/dev/null || skip "this host forbids user namespaces"
    make_work_directory
    PATH=$BUILD/bin:$PATH
    [[ -z ${SANITIZER_RUNTIME-} || ${LD_PRELOAD-} ]] ||
        export LD_PRELOAD=$SANITIZER_RUNTIME ASAN_OPTIONS=detect_leaks=0:detect_odr_violation=0:suppressions=$TESTS/asan.supp
}

# is EXPECTED COMMAND...: the command succeeds, and prints those words.
is() {
    "${@:2}" >"$WORK/client" && [[ $(xargs <"$WORK/client") == "$1" ]]
}

# exits STATUS COMMAND...
exits() {
    "${@:2}" >"$WORK/client" 2>&1
    (($? == $1))
}

# stat_says EXPRESSION [OPTION]...: Python finds it true of the lists in `urnic stat --json`.
stat_says() {
    "$URNIC" stat --json "${@:2}" >"$WORK/server" &&
        python3 -c 'import json, sys; sys.exit(not eval(sys.argv[1], json.load(sys.stdin)))' "$1" <"$WORK/server"
}
