#!/bin/bash
# Other people's XRC programs, on one host and between two, and what tshark makes of their packets.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need ibv_xsrq_pingpong ib_send_bw fi_pingpong rdma_xserver tshark
begin "$@"
two_hosts 9000

export FI_VERBS_XRCD_FILENAME=$WORK/xrcd
mapfile -t ours < <(xrc_files_to_come)
trap 'rm -f "${ours[@]}"; clean_up' EXIT

# Notes the number of the server's SRQ.
xsrq() {
    next_port
    pair "$PORT" ibv_xsrq_pingpong -g "$GID" -p "$PORT" -n 200 -- \
        ibv_xsrq_pingpong -g "$GID" -p "$PORT" -n 200 "$TCP_ADDRESS" && shows client success && shows server success &&
        srq=$(grep -oP 'local:.*SRQN \K[0-9a-f]{6}' "$WORK/server")
}

connects() {
    next_port
    pair cm rdma_xserver -c x -p "$PORT" -- rdma_xclient -c x -p "$PORT" -s "$ADDRESS" && shows server 'end 0'
}

libfabric() { FI_OFI_RXM_USE_SRX=1 FI_VERBS_PREFER_XRC=1 fi_pingpong_on rdm; }
# From 1.21 on, its XRC mode fails before it reaches any device (docs/compatibility.md).
libfabric_has_xrc() { dpkg --compare-versions "$(fi_info --version | sed -n 's/^libfabric: //p')" lt 1.21; }

one_sided() { perftest ib_read_bw -c XRC -n 5 -s 9000 && perftest ib_atomic_bw -c XRC -n 5; }
on_the_wire() { xsrq && connects && one_sided; }

# tshark names an XRC packet's opcode, but takes the headers after its BTH for payload.
tshark_decodes() {
    local name
    HOME=$WORK tshark -r "$WORK/capture" -O infiniband -Y infiniband >"$WORK/client" || return
    for name in 'SEND First' 'SEND Only' 'RDMA READ Request' 'RDMA READ response First' Acknowledge FetchAdd \
        'ATOMIC Acknowledge'; do
        shows client "Opcode: .*\(XRC\) - $name \(" || return
    done
    [[ $(decoded "infiniband.bth.opcode == 160 && udp.payload[12:4] == 00:${srq:0:2}:${srq:2:2}:${srq:4}" ip.dst) == "$ADDRESS" ]] &&
        [[ $(decoded 'infiniband.cm.req.transpsvctype == 3' infiniband.cm.req.ext_transport) =~ 1$ ]]
}

use local
check ibv_xsrq_pingpong xsrq
check rdma_xserver connects
! libfabric_has_xrc || check libfabric libfabric
check ib_send_bw perftest ib_send_bw -c XRC -n 200
check ib_write_bw perftest ib_write_bw -c XRC -n 200
use ipv4
! libfabric_has_xrc || check 'libfabric between two hosts' libfabric
check 'the others, READs and atomics between two hosts' sniff on_the_wire
check 'tshark decodes the packets' tshark_decodes
OPTIONS+=' --raw'
check 'ibv_xsrq_pingpong in whole frames' xsrq
finish
