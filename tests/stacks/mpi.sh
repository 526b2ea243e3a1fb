#!/bin/bash
# mpi.sh openmpi|mpich: conda-forge's build runs mpi_calls.c over UCX and over libfabric, on one host and on two.
# The settings are those of docs/compatibility.md.
# shellcheck source=tests/stacks/stacks.sh
source "$(dirname "$0")/stacks.sh"
library=$1
use_prefix "$library"
begin "$@"
counted_hosts

# conda's wrappers call conda's compiler unless told.
OMPI_CC=cc MPICH_CC=cc mpicc -O2 -o "$WORK/mpi_calls" "$TESTS/stacks/mpi_calls.c" -Wl,-rpath,"$STACKS/$library/lib" || exit

make_remote_shell

# rxm posts one receive too many after a long message that came early, and ignores the refusal.
RXM_OVERFILLS='post_recv refused: the queue.s 128 entries are in use'
# In MPI_Finalize a slow rank flushes its endpoints, with an empty WRITE, to ranks that have gone.
MPICH_FLUSHES_LATE='dropped RC WRITE_ONLY|gave up on PSN'

# UCX's hooks hide free() from libfabric's cache of regions, which a card then shows (docs/compatibility.md).
[[ -z ${AS_CARD-} ]] || export FI_MR_CACHE_MONITOR=userfaultfd

# calls MPIRUN-ARG...: all six parts pass on three ranks. mpirun stays outside urnic, since entering b takes privilege.
calls() {
    command_for a "$WORK/mpi_calls" /sys/class/infiniband/urnic0/ports/1/counters/port_rcv_data
    TMPDIR=$WORK timeout -k 2 "$LIMIT" mpirun "$@" -np 3 "${words[@]}" >"$WORK/client" 2>&1 </dev/null &&
        (($(grep -c ': passed' "$WORK/client") == 6)) && is_quiet "$WORK/client"
}

# openmpi WHERE HOSTS
openmpi() {
    local common=(--allow-run-as-root --oversubscribe --bind-to none --prtemca plm_ssh_agent "$WORK/enter-b" --host "$2"
        --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any
        -x 'UCX_TLS=rc_verbs,ud_verbs,self' ${AS_CARD:+-x UCX_FENCE_MODE=weak})

    check "$1: UCX" calls "${common[@]}" --mca pml ucx
    EXCUSED=$RXM_OVERFILLS check "$1: libfabric, with UCX for one-sided calls" \
        calls "${common[@]}" --mca pml cm --mca mtl ofi -x FI_PROVIDER=verbs
}

# mpich WHERE HOSTS
mpich() {
    local common=(-launcher rsh -launcher-exec "$WORK/enter-b" -iface eth0 -hosts "$2" -genv MPIR_CVAR_NOLOCAL 1)

    EXCUSED=$MPICH_FLUSHES_LATE check "$1: UCX" \
        calls "${common[@]}" -genv UCX_TLS rc_verbs,ud_verbs,self ${AS_CARD:+-genv UCX_FENCE_MODE weak}
    EXCUSED=$RXM_OVERFILLS check "$1: libfabric" \
        calls "${common[@]}" -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER verbs
}

use_explained local
"$library" 'one host' localhost:3
# Rank 0 is alone on host a, so all that its device receives has crossed the network.
use_explained ipv4
"$library" 'two hosts' 198.51.100.1:1,198.51.100.2:2
finish
