#!/bin/bash
# Other people's programs with CUDA memory, on the stand-in: perftest and UCX.
# shellcheck source=tests/stacks/stacks.sh
source "$(dirname "$0")/../stacks/stacks.sh"
use_prefix openmpi
use_prefix perftest-cuda
begin "$@"
counted_hosts
export LD_LIBRARY_PATH=$BUILD/tests/standin

quietly() { "$@" && is_quiet "$WORK/server" "$WORK/client"; }

# perftest PROGRAM ARG...
perftest() {
    next_port
    local command=("$1" --use_cuda=0 "${@:2}" -F -n 100 -x "$GID" -p "$PORT")
    pair "$PORT" "${command[@]}" -- "${command[@]}" "$TCP_ADDRESS" && shows client "$RESULT_ROW" &&
        shows server 'allocated GPU buffer'
}

# The protocol that UCX has chosen must be the card's own access to the GPU.
ucx_zero_copy() {
    UCX_PROTO_INFO=y ucx rc_v,cuda_copy -m cuda -s 1000000 "$@" || return
    sed -n '/from cuda\/GPU/,/\.\.inf/p' "$WORK/client" | grep -q '\.\.inf.*zero-copy.*rc_verbs'
}

# UCX keeps no cache of regions unless it can patch the driver.
ucx_hears_frees() {
    UCX_MEM_LOG_LEVEL=info ucx rc_v,cuda_copy -m cuda -t tag_bw -s 1000000 && shows client 'bistro: installed [1-9][0-9]* on driver API'
}

for where in local ipv4; do
    use_explained "$where"
    OPTIONS+=' --gpudirect'
    for program in ib_write_bw ib_read_bw ib_send_bw ib_read_lat ib_send_lat; do
        check "$where: $program" receives $((100 * 8)) perftest "$program" -s 70000
    done
    check "$where: ib_atomic_bw" perftest ib_atomic_bw
    check "$where: ib_send_bw on UC" receives $((100 * 4000)) perftest ib_send_bw -c UC -s 4000
    check "$where: ib_send_bw on UD" receives $((100 * 1000)) perftest ib_send_bw -c UD -s 1000
    check "$where: ib_write_bw by a dmabuf" receives $((100 * 70000)) perftest ib_write_bw -s 70000 --use_cuda_dmabuf
    check "$where: ucx ucp_put_bw" receives $((300 * 1000000)) quietly ucx_zero_copy -t ucp_put_bw
    # It goes by READs. A requester whose GPU is behind drops their responses, and asks again.
    EXCUSED='for a duplicate' check "$where: ucx tag_bw" receives $((300 * 1000000)) quietly ucx_zero_copy -t tag_bw
done
check "UCX hears of frees" ucx_hears_frees
finish
