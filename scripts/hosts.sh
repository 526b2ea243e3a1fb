# shellcheck shell=bash
# Test hosts in network namespaces, and pairs of programs on them. For the tests and the benchmark.
# The caller sets BUILD. Host "a" is 198.51.100.1 and 2001:db8::1; host "b" ends in 2.

PATH=$PATH:/usr/sbin:/sbin
URNIC=$BUILD/bin/urnic
LIMIT=${LIMIT:-60}
declare -A host_pid=()
children=()

# Starts the script again in a network namespace of its own. Returns if that is forbidden.
isolate() {
    if [[ -z ${URNIC_ISOLATED-} ]]; then
        unshare -Urn true 2>/dev/null || return 1
        URNIC_ISOLATED=1 exec unshare -Urn "$BASH" "$0" "$@"
    fi
    ip link set lo up
    sysctl -qw net.ipv6.conf.default.accept_dad=0
}

make_work_directory() {
    WORK=$(mktemp -d)
    trap clean_up EXIT
}

clean_up() {
    local pid
    for pid in "${children[@]}"; do
        kill "$pid" 2>/dev/null || true
    done
    rm -rf "$WORK"
}

# on HOST COMMAND...
on() {
    local host=$1
    shift
    if [[ $host == a ]]; then "$@"; else nsenter -t "${host_pid[$host]}" -n "$@"; fi
}

# add_host NAME: a host with only its loopback.
add_host() {
    unshare -n sleep 3600 >/dev/null 2>&1 &
    host_pid[$1]=$!
    children+=($!)
    while [[ $(readlink "/proc/$!/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
    on "$1" sysctl -qw net.ipv6.conf.default.accept_dad=0
    on "$1" ip link set lo up
}

give_addresses() {
    on "$1" ip address add "198.51.100.$2/24" dev eth0
    on "$1" ip address add "2001:db8::$2/64" dev eth0 nodad
    on "$1" ip link set eth0 up
}

# two_hosts MTU [FIRST SECOND]: joins two hosts, a and b unless named, by their eth0.
two_hosts() {
    local first=${2:-a} second=${3:-b}
    [[ $first == a ]] || add_host "$first"
    add_host "$second"
    on "$first" ip link add eth0 mtu "$1" type veth peer name eth0 mtu "$1" netns "${host_pid[$second]}"
    give_addresses "$second" 2
    give_addresses "$first" 1
    until_true on "$second" grep -q '^fe80.* eth0$' /proc/net/if_inet6
}

# Waits up to 20 s for a command to succeed.
until_true() {
    local deadline=$((SECONDS + ${PATIENCE:-20}))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.02
    done
}

mac_of() { on "$1" ip -brief link show eth0 | awk '{ print $3 }'; }

listening() { [[ $(on "$1" ss -Hltn "sport = $2") ]]; }

# await_listener HOST: until any program there listens on the connection manager.
await_listener() { on "$1" "$URNIC" wait --port any --timeout "${PATIENCE:-20}"; }

# command_for HOST PROGRAM...: sets `words` to a command that runs it on urnic there, in bounded time
# and with no capability but the one that --raw needs, and any CAPABILITY. OPTIONS holds urnic's.
command_for() {
    words=()
    [[ $1 == a ]] || words=(nsenter -t "${host_pid[$1]}" -n)
    local kept=${CAPABILITY:+,+$CAPABILITY}
    [[ ${OPTIONS-} != *--raw* || ${WITHOUT_NET_RAW-} ]] || kept+=,+net_raw
    [[ -z ${URNIC_ISOLATED-} ]] || words+=(setpriv "--bounding-set=-all$kept" --inh-caps=-all)
    shift
    words+=(timeout -k 2 "$LIMIT")
    # A sanitizer's runtime must come first, and other people's leaks are not our business.
    [[ -z ${SANITIZER_RUNTIME-} ]] ||
        words+=(env "LD_PRELOAD=$SANITIZER_RUNTIME" "ASAN_OPTIONS=detect_leaks=${LEAKS:-0}:detect_odr_violation=0:${ASAN_OPTIONS-}")
    # shellcheck disable=SC2206 # OPTIONS is a list of words
    [[ ${WITHOUT_URNIC-} ]] || words+=("$URNIC" run ${OPTIONS-} --)
    words+=("$@")
}

run_on() {
    command_for "$@"
    "${words[@]}"
}

# start_on HOST LOG PROGRAM...: in the background. $! then ends it.
start_on() {
    command_for "$1" "${@:3}"
    # Emptied here, or the caller could read the old log before the child has opened it.
    : >"$2"
    "${words[@]}" >"$2" 2>&1 &
    children+=($!)
}

# counter HOST NAME [DEVICE]
counter() {
    run_on "$1" sh -c "cat /sys/class/infiniband/*${3:-0}/ports/1/*counters/$2"
}

# Keeps a host's agent, and so its counters, for the rest of the script.
hold_agent() {
    LIMIT=3600 start_on "$1" /dev/null bash -c "test -e /dev/infiniband; : >'$WORK/held-$1'; while sleep 1; do :; done"
    until_true test -e "$WORK/held-$1"
}

# pair PORT SERVER... -- CLIENT...: runs a server on host SERVER_HOST and then its client on
# CLIENT_HOST, both a by default, into $WORK/server and $WORK/client. PORT is the server's TCP port, or "cm".
# The client also waits for the server to print SERVER_SAYS, if that is set.
pair() {
    local port=$1 host=${SERVER_HOST:-a} server=() status=0
    shift
    while [[ $1 != -- ]]; do
        server+=("$1")
        shift
    done
    shift
    start_on "$host" "$WORK/server" "${server[@]}"
    local pid=$!
    if [[ $port == cm ]]; then await_listener "$host"; else until_true listening "$host" "$port"; fi
    [[ -z ${SERVER_SAYS-} ]] || until_true grep -q "$SERVER_SAYS" "$WORK/server"
    run_client "$port" "$@" || status=$?
    [[ $status == 0 && -z ${SERVER_STAYS-} ]] || kill "$pid" 2>/dev/null
    wait "$pid" || [[ ${SERVER_STAYS-} ]] || status=1
    unset 'children[-1]'
    return "$status"
}

# Tries again if it is refused: the server may be in a guest, or may have listened for something else first.
run_client() {
    local port=$1 deadline=$((SECONDS + ${PATIENCE:-20})) status
    shift
    while true; do
        status=0
        run_on "${CLIENT_HOST:-a}" "$@" >"$WORK/client" 2>&1 || status=$?
        [[ $port == cm ]] && ((SECONDS < deadline)) &&
            grep -qE 'REJECTED|refused|UNREACHABLE, error: 1$|Unexpected CM event bl blka 8' "$WORK/client" ||
            return "$status"
        sleep 0.1
    done
}

next_port() { PORT=$((${PORT:-$((20000 + RANDOM % 8000))} + 1)); }

# A row of perftest's results starts with the size, the count and a figure.
RESULT_ROW='^ *[0-9]+ +[0-9]+ +[0-9]+\.[0-9]+'

# perftest PROGRAM ARG...: between the hosts, with GID and the server's TCP_ADDRESS.
perftest() {
    next_port
    local both=("$@" -F -x "${GID:-0}" -p "$PORT")
    pair "$PORT" "${both[@]}" -- "${both[@]}" "${TCP_ADDRESS:-127.0.0.1}" && grep -qE "$RESULT_ROW" "$WORK/client"
}

# result COLUMN: of the last perftest.
result() { grep -E "$RESULT_ROW" "$WORK/client" | awk -v column="$1" '{ print $column }'; }
