# shellcheck shell=bash
# What the tests of `urnic why` share.
# shellcheck source=tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"
HANGS=$BUILD/tests/hangs

# why_says EXPRESSION: Python finds it true of `urnic why --json`, whose status is `status`. `first`
# is the first reason, `culprit` and `peer` are its parties, and `chain` has the ranks of its chain.
why_says() {
    urnic why --json >"$WORK/why"
    LD_PRELOAD='' python3 -IS -c 'import json, sys
report = json.load(open(sys.argv[2]))
first = (report["reasons"] or [{}])[0]
report.update(status=int(sys.argv[3]), first=first, culprit=first.get("culprit"), peer=first.get("peer"),
              chain=[link["rank"] for link in first.get("chain", [])])
sys.exit(not eval("(%s)" % sys.argv[1], report))' "$1" "$WORK/why" $?
}

# shellcheck disable=SC2034 # the tests read it
HEALTHY='status == 0 and not stuck and not reasons'

# start_job PROGRAM [ARGUMENT]: one of the gallery, or a case of cases.c, as $job. Waits for its ranks.
start_job() {
    local path=$HANGS/$1
    [[ -e $path ]] || path=$HANGS/cases
    : >"$WORK/job"
    CASE=$1 "$path" "${@:2}" >"$WORK/job" 2>&1 &
    job=$!
    children+=("$job")
    until_true shows job 'have gone as far'
}

# inside run|lab [OPTION]... -- FUNCTION ARG...: calls a function of this script in a job of its own.
inside() {
    local words=() apart=()
    # A lab has a network of its own, and another job gets one here.
    [[ $1 == lab ]] || apart=(unshare -Urn sh -c 'ip link set lo up && exec "$@"' sh)
    while [[ $1 != -- ]]; do
        words+=("$1")
        shift
    done
    timeout -k 2 200 "${apart[@]}" urnic "${words[@]}" -- "$0" --inside "${@:2}" </dev/null
}

# The first line after the functions. In a job that `inside` has started, it does not return.
begin_or_call() {
    if [[ ${1-} == --inside ]]; then
        make_work_directory
        "${@:2}" && exit
        cat "$WORK"/{job,why} 2>/dev/null
        exit 1
    fi
    begin_as_typed
}

check_apart() {
    local WORK
    WORK=$(mktemp -d -p "$1")
    check "${@:2}" >"$WORK/result"
    cat "$WORK/result" >>"$1/results"
}

# check_soon NAME COMMAND...: as `check`, but beside up to 15 others, since each mostly waits.
check_soon() {
    while (($(jobs -rp | wc -l) >= 16)); do wait -n; done
    check_apart "$WORK" "$@" &
    soon=$((${soon:-0} + 1))
}

finish_checks() {
    wait
    cat "$WORK/results"
    failures=$((failures + soon - $(grep -c '^ok: ' "$WORK/results")))
    finish
}
