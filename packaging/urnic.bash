# shellcheck shell=bash
# Completion for urnic(1).

_urnic_offer() { mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}"); }

# For run, env, lab and doctor. Returns 1 once the words are the program's, and sets `at` to its place.
_urnic_options() {
    local valued='--card --memlock --netdev --name --devices --link-layer --vlan --cm-roce --cm-pcp --cm-dscp --one-copy --fault --capture'
    valued+=' --trace --trace-buffer --error-exitcode --suppress --log --instance --group'
    [[ ${COMP_WORDS[1]} != env ]] || valued+=' --format'
    [[ ${COMP_WORDS[1]} != run && ${COMP_WORDS[1]} != lab ]] || valued+=' --timeout'
    [[ ${COMP_WORDS[1]} != lab ]] || valued+=' --hosts --rails --link --topology --lossless --partitions --sm-config --vfs --vf-pkeys'
    for ((at = 2; at < COMP_CWORD; at++)); do
        if [[ ${COMP_WORDS[at]} == -- ]]; then
            at=$((at + 1))
            return 1
        fi
        [[ ${COMP_WORDS[at]} == -* ]] || return 1
        [[ " $valued " == *" ${COMP_WORDS[at]} "* ]] || continue
        # Bash splits a value at = : and @.
        at=$((at + 1))
        while [[ ${COMP_WORDS[at + 1]-} == [=:@] || ${COMP_WORDS[at]-} == [=:@] ]]; do at=$((at + 1)); done
    done
    if ((at == COMP_CWORD)); then
        [[ ${COMP_WORDS[1]} != run || ${COMP_WORDS[at]} == -* ]] || return 1
        [[ ${COMP_WORDS[1]} != lab ]] || valued+=' --no-sm'
        _urnic_offer -W "$valued --mlx5dv --gpudirect --strict --hostile --raw --ecn --check --explain --isolate"
        return 0
    fi
    case ${COMP_WORDS[COMP_CWORD - 1]} in
        --card) _urnic_offer -f -W 'list connectx6 e810 bnxt qedr soft-roce' ;;
        --memlock) _urnic_offer -W unlimited ;;
        --netdev) _urnic_offer -W "$(ls /sys/class/net)" ;;
        --link-layer) _urnic_offer -W 'ethernet infiniband' ;;
        --cm-roce) _urnic_offer -W '1 2' ;;
        --one-copy) _urnic_offer -W 'auto off allow-ptrace' ;;
        --partitions | --sm-config | --capture | --trace | --log) _urnic_offer -f ;;
        --group) _urnic_offer -g ;;
        --format) _urnic_offer -W 'sh fish csh github' ;;
        --topology) _urnic_offer -f -W 'leaf-spine' ;;
        --lossless) _urnic_offer -W 'all none' ;;
        --link) _urnic_offer -W 'rate delay loss' ;;
        --fault) _urnic_offer -W 'loss reorder duplicate corrupt delay hold fail seed' ;;
    esac
    return 0
}

_urnic() {
    local at
    COMPREPLY=()
    case $COMP_CWORD:${COMP_WORDS[1]} in
        1:*) _urnic_offer -W 'run env lab on stat why wait fault trace doctor agent --help --version' ;;
        *:stat) _urnic_offer -W '--json --watch --fabric --host --lab --instance --group' ;;
        *:why) _urnic_offer -W '--json --lab --instance --group' ;;
        *:wait) _urnic_offer -W '--port --tcp --timeout --host --lab --instance --group' ;;
        2:trace) _urnic_offer -f ;;
        *:agent) _urnic_offer -W '--instance --group' ;;
        2:on) _urnic_offer -W "all $(cat /dev/.lab/hostfile 2>/dev/null)" ;;
        *:on) _urnic_offer -c ;;
        2:fault) _urnic_offer -W 'port-down port-up unplug replug qp fatal hold release link-down link-up link switch-down switch-up pause-storm partition crash heal rules list reset' ;;
        *:fault) _urnic_offer -W "--device --pid --one-way --json --host --lab --instance --group $(cat /dev/.lab/hostfile 2>/dev/null)" ;;
        *:env | *:doctor) _urnic_options || true ;;
        *:run | *:lab) _urnic_options || if ((at == COMP_CWORD)); then _urnic_offer -c; else _urnic_offer -f; fi ;;
    esac
}

complete -F _urnic urnic
