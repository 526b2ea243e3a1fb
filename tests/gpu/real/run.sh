#!/bin/bash
# `make test-gpu`: what only a real GPU can show. Each part that lacks its tool says so, and is left out.
# NVSHMEM_HOME and NCCL_HOME are prefixes with include and lib. NVCC_FLAGS replaces -arch=native.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
HERE=$TESTS/gpu/real
nvidia-smi -L 2>/dev/null | grep -q '^GPU ' || skip "nvidia-smi finds no GPU on this machine"
begin_as_typed
read -ra nvcc_flags <<<"${NVCC_FLAGS:--arch=native}"
ran=0

# has PART REASON COMMAND...
has() {
    "${@:3}" >/dev/null 2>&1 && ran=1 && return
    echo "skipped: $1: $2"
    return 1
}

# compiles NAME FLAG...
compiles() { nvcc -std=c++17 -O2 "${nvcc_flags[@]}" -o "$WORK/$1" "$HERE/$1.cu" "${@:2}"; }

# measures NAME COMMAND...: a check whose figures are shown.
measures() {
    check "$@"
    sed -n 's/^figure: /    /p' "$WORK/client"
}

# on_lab HOSTS OPTION... -- COMMAND...
on_lab() { urnic lab --timeout 600s --hosts "$@" >"$WORK/client" 2>&1; }

spins() { urnic run --isolate --timeout 120s -- "$WORK/spin" >"$WORK/client" 2>&1; }

# agrees HOSTS PATTERN OPTION...: NCCL's log must name its way with that pattern.
agrees() {
    NCCL_DEBUG=INFO on_lab "$1" "${@:3}" -- torchrun "$HERE/collectives.py" nccl &&
        [[ $(grep -o "rank [0-9]* of $1 agrees" "$WORK/client" | wc -l) == "$1" ]] && shows client "via NET/$2"
}

agrees_through_host() { agrees "$1" IB/ && lacks client 'GDRDMA'; }

# The job must end with the card's error, and neither hang nor give a wrong sum.
notices_cut() {
    ! NCCL_DEBUG=WARN NCCL_IB_HCA=mlx5_1 NCCL_IB_TIMEOUT=14 on_lab 2 --rails 2 --gpudirect -- \
        torchrun "$HERE/collectives.py" nccl urnic fault link-down node2:1 &&
        shows client 'rank 0 of 2 agrees' && shows client 'RETRY_EXC|status=12|error 12' &&
        lacks client 'AssertionError'
}

# puts PROGRAM OPTION...
puts() {
    rm -f "$WORK/id"
    on_lab 2 --gpudirect "${@:2}" -- urnic on all -- "$WORK/$1" "$WORK/id" &&
        shows client 'rank 0 has its data' && shows client 'rank 1 has its data'
}

if has "the spinning kernel" "nvcc is not installed" nvcc --version; then
    check "spin.cu compiles" compiles spin -libverbs -lpthread
    measures "a kernel that spins gets its data, and then its flag" spins
fi

if has PyTorch "there is no torchrun with CUDA" python3 -c 'import shutil, torch; assert torch.cuda.is_available() and shutil.which("torchrun")'; then
    for hosts in 2 4; do
        measures "NCCL on $hosts hosts with GPUDirect" agrees "$hosts" 'IB/.*GDRDMA' --gpudirect
        measures "NCCL on $hosts hosts without it" agrees_through_host "$hosts"
    done
    NCCL_IB_DISABLE=1 measures "NCCL on 2 hosts over TCP, to compare" agrees 2 Socket/
    check "NCCL notices a rail that is cut" notices_cut
fi

if has NVSHMEM "NVSHMEM_HOME has no nvshmem.h" test -e "${NVSHMEM_HOME-/none}/include/nvshmem.h"; then
    export NVSHMEM_SYMMETRIC_SIZE=64M NVSHMEM_DEBUG=INFO
    check "nvshmem_put.cu compiles" compiles nvshmem_put -rdc=true -I"$NVSHMEM_HOME/include" -L"$NVSHMEM_HOME/lib" \
        -Xlinker "-rpath,$NVSHMEM_HOME/lib" -lnvshmem_host -lnvshmem_device
    NVSHMEM_REMOTE_TRANSPORT=ibrc check "NVSHMEM puts and signals over ibrc" puts nvshmem_put --mlx5dv
    NVSHMEM_REMOTE_TRANSPORT=none NVSHMEM_IB_ENABLE_IBGDA=1 check "NVSHMEM does so over IBGDA" puts nvshmem_put --mlx5dv
fi

if has GIN "NCCL_HOME has no nccl_device.h" test -e "${NCCL_HOME-/none}/include/nccl_device.h"; then
    check "gin_put.cu compiles" compiles gin_put --expt-relaxed-constexpr -I"$NCCL_HOME/include" -L"$NCCL_HOME/lib" \
        -Xlinker "-rpath,$NCCL_HOME/lib" -lnccl
    NCCL_GIN_TYPE=2 check "a GIN put goes by NCCL's proxy" puts gin_put
    NCCL_GIN_TYPE=3 check "a GIN put goes by rings in GPU memory" puts gin_put --mlx5dv
fi
((ran)) || skip "none of the parts has its tools"
finish
