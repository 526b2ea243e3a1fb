#!/bin/bash
# An installation that has been moved to a path with a space: its files, the examples, and whole jobs under `urnic env`.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need cmake pkg-config man mpirun git
begin "$@"
two_hosts 1500
use local
cmake --install "$BUILD" --prefix "$WORK/first" >/dev/null && mv "$WORK/first" "$WORK/moved here" || exit
PREFIX="$WORK/moved here"
export XDG_CACHE_HOME=$WORK/cache
URNIC=$PREFIX/bin/urnic

hello() {
    cc "$TESTS/../examples/hello.c" -o "$WORK/hello" -lrdmacm -libverbs &&
        OPTIONS=--check pair cm "$WORK/hello" -- "$WORK/hello" 127.0.0.1 &&
        shows server '^received "hello over RDMA": success' && lacks server urnic: && lacks client urnic:
}

by_pkg_config() {
    local flags
    # shellcheck disable=SC2162 # pkg-config puts a backslash before a space
    read -a flags < <(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --cflags --libs urnic)
    cc "$TESTS/../examples/masked_add.c" -o "$WORK/example" "${flags[@]}" -Wl,--allow-shlib-undefined &&
        prints 'counters: 0 8' run_on a "$WORK/example"
}

# offers WORD...: what bash would offer for the last word.
offers() (
    # shellcheck source=packaging/urnic.bash
    source "$PREFIX/share/bash-completion/completions/urnic"
    COMP_WORDS=(urnic "$@") COMP_CWORD=$#
    _urnic
    echo "${COMPREPLY[*]}"
)

each_option_is_documented() {
    local option
    MANWIDTH=200 man --warnings -l "$PREFIX/share/man/man1/urnic.1" >"$WORK/server" 2>"$WORK/client" && [[ ! -s $WORK/client ]] || return
    for option in $("$URNIC" --help | grep -oE '^  --[a-z0-9-]+'); do
        shows server "$option" && [[ " $(offers run "$option") " == *" $option "* ]] && grep -q -- "| \`$option" "$TESTS/../docs/usage.md" || return
    done
    [[ $(offers run --fault loss = 1% --link-layer i) == infiniband && $(offers run --raw -- ibv_devin) == ibv_devinfo* ]]
}

the_manual_is_whole() (
    cd "$PREFIX/share/doc/urnic" && [[ -s README.md && -s SECURITY.md && -s CHANGELOG.md && ! -e docs/internals ]] &&
        diff -r -x internals "$TESTS/../docs" docs || return
    while IFS=: read -r page link; do
        [[ -e $(dirname "$page")/$link ]] || { echo "$page links to $link, which is not installed" && return 1; }
        links=$((${links-0} + 1))
    done < <(grep -oP '\]\(\K(?!https:)[^#)]+' ./*.md docs/*.md)
    ((${links-0} > 0))
)

a_whole_job() (
    eval "$("$URNIC" env)"
    cd "$WORK" && git init -q job && cp "$TESTS/programs/collectives.c" job && git -C job add . &&
        make -sC job CC=mpicc collectives && [[ $(python3 -c 'import os; print(*os.listdir("/sys/class/infiniband"))') == urnic0 ]] &&
        timeout 120 "${MPI[@]}" -x LD_PRELOAD -np 2 job/collectives | grep '^2 ranks agree' &&
        (($(cat /sys/class/infiniband/urnic0/ports/1/counters/port_rcv_packets) > 100))
)

with_a_colon() {
    cp -r "$PREFIX" "$WORK/a:b" && URNIC=$WORK/a:b/bin/urnic prints urnic0 run_on a sh -c 'cd / && exec env ibv_devices'
}

# A directory that others may change could lead to any library.
avoids_an_open_directory() {
    mkdir -p "$WORK/open/urnic-links-0" && chmod 777 "$WORK/open/urnic-links-0" &&
        XDG_CACHE_HOME=$WORK/open HOME=$WORK prints "^export LD_PRELOAD='$WORK/.cache/urnic-links-0/" "$URNIC" env
}

check 'a path with a colon' with_a_colon
check 'the link is in a private directory' avoids_an_open_directory
check 'doctor' prints 'arrived intact' "$URNIC" doctor
check perftest perftest ib_write_bw -n 100
check 'examples/hello.c' hello
check "gdb's settings" cmp "$PREFIX/share/urnic/urnic.gdb" "$TESTS/../packaging/urnic.gdb"
check 'the manual has each page, and each file that it links to' the_manual_is_whole
check 'pkg-config' by_pkg_config
check 'the man page, the manual and the completion have each option' each_option_is_documented
# A sanitizer's runtime would have to be preloaded into all of it.
[[ ${SANITIZER_RUNTIME-} ]] || check 'a whole job under urnic env, with mpirun -x' a_whole_job
finish
