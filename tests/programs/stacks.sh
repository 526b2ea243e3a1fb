#!/bin/bash
# UCX, libfabric, Open MPI and other large users. The counters prove that they used the device.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ucx_perftest fi_pingpong mpicc mpirun qperf fio ibstat ibstatus
begin "$@"
two_hosts 9000
use ipv4
hold_agent a
hold_agent b
use local

# through_device PACKETS COMMAND...
through_device() {
    local before after
    before=$(counter a port_rcv_packets)
    "${@:2}" || return
    after=$(counter a port_rcv_packets)
    echo "the device received $((after - before)) packets"
    ((after - before >= $1))
}

# These names are rc_verbs, with ud_verbs to make its connections, and ud_verbs alone.
for transport in rc_v ud_v; do
    tests=(ucp_am_lat ucp_am_bw tag_lat tag_bw ucp_put_lat ucp_put_bw ucp_get ucp_add ucp_fadd ucp_swap ucp_cswap)
    # On UD they are all SENDs to the device.
    [[ $transport == rc_v ]] || soaking || tests=(ucp_am_bw tag_lat ucp_get ucp_fadd)
    for test in "${tests[@]}"; do
        check "ucx $test on $transport" through_device 100 ucx "$transport" -t "$test" -s 8
    done
    check "ucx tag_bw of 1 MiB on $transport" through_device 300 ucx "$transport" -t tag_bw -s 1048576
    check "ucx sleeps between messages on $transport" through_device 100 ucx "$transport" -t tag_lat -E sleep
done
for endpoint in msg rdm dgram; do
    check "fi_pingpong $endpoint" through_device 40 fi_pingpong_on "$endpoint"
done

qperf_runs() {
    next_port
    SERVER_STAYS=1 pair "$PORT" qperf -lp "$PORT" -- qperf 198.51.100.1 -lp "$PORT" -cm1 -t 1 rc_lat rc_bw rc_rdma_read_bw &&
        (($(grep -cE '(latency|bw) += +[0-9]' "$WORK/client") == 3))
}

fio_runs() {
    local job=(fio --ioengine=rdma --port=18999 --bs=64k --size=16m --name=job)
    # fio allows no RNR retry, so its receiver must have room for every message.
    pair cm "${job[@]}" --rw=read --iodepth=256 -- "${job[@]}" --rw=write --iodepth=1 --hostname=198.51.100.1 --verb="$1" &&
        shows client 'io=16.0MiB'
}

reports() {
    run_on a "$1" >"$WORK/client" && shows client urnic0 && shows client "$2"
}

check qperf through_device 1000 qperf_runs
for verb in write read send; do
    check "fio $verb" through_device 256 fio_runs "$verb"
done
check ibstat reports ibstat 'State: Active'
check ibstatus reports ibstatus 'state:.*ACTIVE'

# The two variables are those of Open MPI 4 and 5. mpirun stays outside urnic, since entering b takes privilege.
mpi_on_two_hosts() {
    local before
    make_remote_shell && before=$(counter b port_rcv_packets) && command_for a "$WORK/collectives" &&
        OMPI_MCA_plm_rsh_agent=$WORK/enter-b PRTE_MCA_plm_ssh_agent=$WORK/enter-b TMPDIR=$WORK timeout 120 "${MPI[@]}" \
            --host 198.51.100.1:2,198.51.100.2:2 -np 4 "${words[@]}" >"$WORK/client" 2>&1 </dev/null &&
        shows client '^4 ranks agree' && (($(counter b port_rcv_packets) > before + 1000))
}

mpicc -O2 -o "$WORK/collectives" "$TESTS/programs/collectives.c"
check 'Open MPI, 4 ranks on one host' through_device 1000 mpi 4
use ipv4
check 'Open MPI, ranks on two hosts' through_device 1000 mpi_on_two_hosts
check 'ucx between two hosts' through_device 100 ucx rc_v -t tag_lat -s 70000
check 'fi_pingpong between two hosts' through_device 40 fi_pingpong_on msg
finish
