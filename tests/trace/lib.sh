# shellcheck shell=bash
# What the tests of --trace share.
# shellcheck source=tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"
need python3

# trace_says EXPRESSION...: the trace is sound, and reader.py finds each of these true.
trace_says() { env -u LD_PRELOAD python3 "$TESTS/trace/reader.py" "${TRACE:-$WORK/trace.json}" "$@"; }
