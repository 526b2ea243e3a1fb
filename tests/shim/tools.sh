#!/bin/bash
# The device's files, as ls, find, the shell and Python see them.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need find python3
begin "$@"
use local

no_agent() { ! grep -q '@urnic/' /proc/net/unix; }

# says OUTPUT SCRIPT: exactly that, and nothing on stderr.
says() { run_on a bash -c "$2" >"$WORK/client" 2>&1 && [[ $(<"$WORK/client") == "$1" ]]; }

# The same in a shell of `urnic env`, which unlike `urnic run` starts no agent of itself.
says_in_shell() {
    # bash crashes if ThreadSanitizer alone is preloaded, so only the second shell gets a runtime.
    local sanitized="LD_PRELOAD=\"${SANITIZER_RUNTIME-} \$LD_PRELOAD\" ASAN_OPTIONS=detect_leaks=0"
    SANITIZER_RUNTIME='' WITHOUT_URNIC=1 says "$1" "eval \"\$('$URNIC' env)\" && $sanitized exec bash -c ${2@Q}"
}

lists_dev() {
    says_in_shell infiniband 'ls -l /dev | grep ^d | grep -o "infiniband$"' &&
        says_in_shell /dev/infiniband 'echo /dev/inf*/ | cut -c -15' && no_agent
}

leaves_others_alone() {
    mkdir -p "$WORK/dev/infiniband" "$WORK/sys/class" && echo mine >"$WORK/dev/infiniband/rdma_cm" &&
        says_in_shell mine "cd '$WORK/sys' && ls class && cat ../dev/infiniband/rdma_cm" && no_agent
}

walks_the_real_tree() {
    local home
    home=/dev/shm/urnic-0-$(stat -Lc %i /proc/self/ns/net)
    says "$home/N/sys/class/misc" "find /dev/infiniband $home -name misc -path '*/class/*' | sed -E 's|/[0-9]+/|/N/|'"
}

check 'listing /dev starts no agent' lists_dev
check 'other files of the same names' leaves_others_alone
check 'ls -l' prints '^crw.* 231, +192 .* uverbs0$' run_on a ls -l /dev/infiniband
check 'find by type' says $'rdma_cm\numad0\nuverbs0' "find /dev -maxdepth 2 -path '/dev/infiniband/*' -type c -printf '%f\n' | sort"
check 'find from above' says 1 "find /sys/devices/virtual -path '*/urnic0/ports/1/pkeys/0' 2>&1 | grep -vc 'Permission denied'"
check 'find in the real tree' walks_the_real_tree
check 'a glob of the shell' says '1: CA' 'cat /sys/*/infini*/*/node_type'
check 'children in a working directory there' says $'/dev/infiniband\ncharacter special file\n/dev/null' \
    'cd /dev && cd infiniband && env pwd -P && stat -c %F uverbs0 && realpath ../null'
check 'Python' says "urnic0 True" "python3 -c 'import os, pathlib
print(*(p.name for p in pathlib.Path(\"/sys/class\").glob(\"*band/*\")), os.stat(\"/dev/infiniband/rdma_cm\").st_rdev == os.makedev(10, 260))'"
finish
