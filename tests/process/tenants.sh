#!/bin/bash
# Programs that reap orphans, forbid spawning, bring a sanitizer or musl, or find /dev/shm full.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need cc
begin "$@"
TENANT=$BUILD/tests/process_tenant

# apart SCRIPT MODE [UNSHARE-OPTION]...: the tenant on a host that has no agent yet, after the script.
apart() {
    command_for a "$TENANT" "$2"
    unshare -n "${@:3}" sh -c "ip link set lo up && $1 && exec \"\$@\"" sh "${words[@]}"
}

# As in `docker run`: nothing stands between the namespace and `urnic run`.
as_init() {
    timeout -k 2 "$LIMIT" unshare -npf --mount-proc --kill-child sh -c 'ip link set lo up && exec "$@"' sh \
        env "LD_PRELOAD=${SANITIZER_RUNTIME-}" ASAN_OPTIONS=detect_leaks=0:detect_odr_violation=0 "$URNIC" run -- "$TENANT" init
}

FILL_SHM='mount -t tmpfs -o size=64k none /dev/shm && ! cat /dev/zero >/dev/shm/full 2>/dev/null'

doctor_names_full_shm() {
    unshare -nm sh -c "ip link set lo up && $FILL_SHM && exec '$URNIC' doctor" >"$WORK/client" &&
        shows client '^advice /dev/shm is full' && shows client 'urnic works here'
}

# Its loader is all that tells, so musl itself is not needed.
names_musl() {
    echo 'int main(void) { return 0; }' | cc -x c -Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1 -o "$WORK/musl" - &&
        fails 126 'linked with musl' run "$WORK/musl"
}

sanitizer_is_quiet() {
    run_on a "$WORK/sanitized" "$1" 2>"$WORK/client" && lacks client ThreadSanitizer
}

sanitizer_still_reports() {
    ! run_on a "$WORK/sanitized" race 2>"$WORK/client" && shows client "global 'raced_for'"
}

check 'PID 1 has no child of ours to wait for' as_init
check 'nor has a subreaper' apart true subreaper
check 'a filter that kills on spawning' apart true sandboxed
check "our threads do not share a pinned thread's core" run_on a "$TENANT" pinned
check 'with /dev/shm full, the files go elsewhere' apart "$FILL_SHM" plain -m
check '... and doctor says so' doctor_names_full_shm
check 'a musl program is refused with the reason' names_musl

# A program cannot have two sanitizers.
if [[ -z ${SANITIZER_RUNTIME-} ]]; then
    check 'a program builds with ThreadSanitizer' cc -g -D_GNU_SOURCE -fsanitize=thread -o "$WORK/sanitized" \
        "$TESTS"/process/{tenant,kit}.c -libverbs -lrdmacm
    for OPTIONS in '' '--netdev lo'; do
        check "it gets no report with '$OPTIONS'" sanitizer_is_quiet threads
        check '... nor when threads open and close the device' sanitizer_is_quiet reopen
    done
    check '... but for a race of its own' sanitizer_still_reports
fi
finish
