#!/bin/bash
# Options as people type them, and `urnic env` in the words of each shell.
# shellcheck disable=SC2016 # the inner shells expand these
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
need fish tcsh ibv_devices
isolate "$@" || true
begin_as_typed
cd "$WORK" || exit
export HOME=$WORK
LEAKY=$BUILD/tests/jobs_leaky
AWKWARD="$WORK/it's  \$HOME \`id\` \\ \"a\" !b;*"

# refuses_a_pd OPTION...: the rule was understood.
refuses_a_pd() { exits 1 urnic run --explain "$@" -- "$LEAKY" && shows client 'alloc_pd'; }

switches_work() {
    local on off
    for on in 1 true YES $'On\r'; do
        URNIC_EXPLAIN=$on prints refused urnic run "$LEAKY" && prints refused urnic run "--explain=$on" "$LEAKY" || return
    done
    for off in 0 False no ' off'; do
        URNIC_EXPLAIN=$off exits 0 urnic run "$LEAKY" && lacks client refused || return
    done
}

all_want_their_values() {
    local words
    for words in $(urnic --help | awk '/^  --[a-z-]+ [A-Z]/ { print "run," $1 }') env,--format lab,--{hosts,rails,link} \
        wait,--{port,timeout,host} stat,--{host,instance} agent,--group; do
        fails 2 "${words#*,} needs a value" "${words%,*}" "${words#*,}" || return
    done
}

no_file_called_dash() { fails 2 "cannot be '-'" run --capture - true && fails 2 "cannot be '-'" run --log - true && [[ ! -e - ]]; }

# carries FORMAT SHELL SCRIPT: the script takes the output of `urnic env`, and an awkward value survives.
carries() {
    urnic env --format "$1" --log "$AWKWARD" --name mine >variables &&
        "$2" -c "$3; printenv URNIC_LOG; ibv_devices" >client && [[ $(head -n 1 client) == "$AWKWARD" ]] && shows client mine0
}

check 'spaces, upper case and a last comma' refuses_a_pd --FAULT $' Loss = .5% @ ACK, FAIL=enomem:1ST@Alloc_PD, seed=7,\r'
check 'a list that the shell has split' refuses_a_pd --fault seed=7, fail=ENOMEM@alloc_pd
check 'lists that are joined' refuses_a_pd --fault seed=7, --fault fail=ENOMEM@alloc_pd
check 'a list of interfaces' prints 'lo' urnic run --netdev $'lo, lo,\r' -- cat /sys/class/infiniband/urnic0/parent
check 'a list of kinds' prints leaked urnic run '--check=EVENT, Leak,' "$LEAKY"
check 'variables with a CR' prints mine1 env URNIC_NAME=$'mine\r' URNIC_DEVICES=$'2\r' URNIC_CARD=$'E810\r' urnic run ibv_devices
check 'a command with a CR' prints '"listeners"' urnic stat $'--json\r'
check 'the words for a switch' switches_work
check 'a word that is no switch' fails 2 "'maybe'" run --strict=maybe true
check 'a decimal comma' fails 2 "'loss=0'" run --fault loss=0,5% true
check 'a value without its =' fails 2 "'leak' is neither" run --check leak -- true
check 'a list without its commas' fails 2 "'delay=1ms' is neither" run --fault loss=1% delay=1ms seed=1 -- true
check 'a switch with a word that is also a program' fails 2 'write --strict=true' run --strict true -- false
check 'the same without --' fails 2 'write --explain=yes' run --explain yes --version
check 'that word as the program' urnic run --strict -- true -- false
check 'every option as the last word' all_want_their_values
check 'an option in place of a value' fails 2 'capture needs a value' run --capture --check true
check '--capture -' no_file_called_dash
check 'env for sh' carries sh sh 'eval "$(cat variables)"'
check 'env for fish' carries fish fish 'cat variables | source'
check 'env for csh' carries CSH tcsh 'eval "`cat variables`"'
check 'env for GitHub' carries github bash 'while IFS= read -r line; do export "$line"; done <variables'
check 'a line break cannot add a variable' fails 1 'line break' env --format github --log $'a\nB=c'
check 'an unknown format' fails 2 "'cmd'" env --format cmd
finish
