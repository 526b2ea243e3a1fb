#!/bin/bash
# valgrind says nothing of urnic in a correct program: no error, no leak and no warning.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need valgrind smpquery
# Sanitizers do not mix with it.
[[ -z ${SANITIZER_RUNTIME-} ]] || exit 0
begin "$@"

# librdmacm keeps some blocks until the end, by pointers into them.
cat >"$WORK/suppressions" <<END
{
    librdmacm
    Memcheck:Leak
    match-leak-kinds: possible
    fun:*alloc
    obj:*/librdmacm.so*
}
END

# quiet PATTERN PROGRAM...
quiet() {
    run_on a valgrind -q --leak-check=full --suppressions="$WORK/suppressions" --log-file="$WORK/server" "${@:2}" >"$WORK/client" &&
        shows client "$1" && [[ ! -s $WORK/server ]]
}

check 'rdma_cm and verbs' quiet tidy "$BUILD/tests/programs_tidy" 127.0.0.1
OPTIONS="--netdev lo --capture $WORK/capture" check 'on the network, with a capture' quiet tidy "$BUILD/tests/programs_tidy" 127.0.0.1
OPTIONS='--link-layer infiniband' check umad quiet NodeType smpquery -D nodeinfo 0
finish
