#!/bin/bash
# Programs that bring their own libibverbs or ISA-L get that copy, and the device too.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need cc readelf ibv_rc_pingpong
begin "$@"
use local
OWN=$WORK/own
mkdir "$OWN" && cp "$(cc -print-file-name=libibverbs.so.1)" "$(cc -print-file-name=libisal.so.2)" "$OWN" && cd "$WORK" || exit

cc -D_GNU_SOURCE -fPIC -c "$TESTS/shim/finder.c" || exit
link() { cc -o "$1" -Wl,--no-as-needed,--enable-new-dtags "${@:2}" -ldl; }
link plain finder.o
link with_runpath finder.o "-Wl,-rpath,$OWN"
link plugin.so -shared finder.o "-Wl,-rpath,$OWN"
# As libfabric lies between a program and libibverbs.
link middle.so -shared -xc /dev/null -xnone "$OWN"/* "-Wl,-rpath,$OWN"
link indirect finder.o "$WORK/middle.so"
link only_urnic finder.o "-L$BUILD/lib" -lurnic "-Wl,-rpath,$BUILD/lib,--allow-shlib-undefined"

gets_own() { prints "^urnic0 $OWN/libibverbs" run_on a "$@" ibv_wc_status_str; }

needs_only_libc() {
    prints 'NEEDED.*libc\.so' readelf -d "$BUILD/lib/liburnic.so" &&
        ! grep NEEDED "$WORK/client" | grep -vE '\[(libc|libdl|libpthread|ld-linux.*|lib.*san)\.so'
}

sanitized() {
    link sanitized finder.o "-fsanitize=$1" "$WORK/middle.so" && gets_own setarch -R ./sanitized linked -
}

# With an ISA-L that lacks the function, one end sums by itself, and the other accepts its ICRCs.
without_isal() {
    mkdir empty && link empty/libisal.so.2 -shared -xc /dev/null && two_hosts 1500 && use ipv4 && next_port &&
        pair "$PORT" ibv_rc_pingpong -c -n 5 -g 0 -p "$PORT" -- \
            env "LD_LIBRARY_PATH=$WORK/empty" ibv_rc_pingpong -c -n 5 -g 0 -p "$PORT" "$TCP_ADDRESS" &&
        shows client 'ISA-L does not load' && shows client ' iters in '
}

check 'the library needs only libc' needs_only_libc
check "by a dependency's RUNPATH" gets_own ./indirect linked -
check 'by LD_LIBRARY_PATH' gets_own env "LD_LIBRARY_PATH=$OWN" ./plain dlopen libibverbs.so.1
check 'by its path' gets_own ./plain dlopen "$OWN/libibverbs.so.1"
check "through another library's handle" gets_own ./plain dlopen "$WORK/middle.so"
check 'ISA-L' prints "^urnic0 $OWN/libisal" run_on a ./indirect linked - crc32_gzip_refl
OPTIONS='--netdev lo' check 'ISA-L, when we use it too' prints "^urnic0 $OWN/libisal" run_on a ./indirect linked - crc32_gzip_refl
OPTIONS='--netdev lo' check 'our ISA-L is not in sight' prints '^urnic0 nowhere' run_on a ./plain linked - crc32_gzip_refl
check 'no libibverbs is loaded unasked' prints '^urnic0 nowhere' run_on a ./plain linked - ibv_wc_status_str
WITHOUT_URNIC=1 check 'a program linked only to liburnic' prints '^urnic0 .*/libibverbs' run_on a ./only_urnic linked - ibv_rate_to_mbps
check "through liburnic's handle" prints '^urnic0 .*/libibverbs' run_on a ./plain dlopen "$BUILD/lib/liburnic.so" mbps_to_ibv_rate
check 'without ISA-L' without_isal
use local
# A sanitizer's own hook on dlopen() loses the caller's RUNPATH, and a process has only one of them.
if [[ -z ${SANITIZER_RUNTIME-} ]]; then
    check "by dlopen and the program's RUNPATH" gets_own ./with_runpath dlopen libibverbs.so.1
    check "by dlopen and a plugin's RUNPATH" gets_own ./plain plugin "$WORK/plugin.so" dlopen libibverbs.so.1
    check 'by dlmopen' gets_own ./with_runpath dlmopen libibverbs.so.1
    check 'under AddressSanitizer' sanitized address
    check 'under ThreadSanitizer' sanitized thread
fi
finish
