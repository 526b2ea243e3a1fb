#!/bin/bash
# exports.sh LIBURNIC LIBIBVERBS: each public verb is ours, under its own version, or takes none of our objects.
set -euo pipefail

SAFE='^(ibv_copy_.*_kern|ibv_.*_str|ibv_do(nt)?fork_range|ibv_get_sysfs_path|ibv_read_sysfs_file|ibv_rate_to_.*|.*_to_ibv_rate)@'
exports() { nm -D --defined-only "$1" | awk '$2 != "A" { print $3 }' | sort; }

missing=$(comm -13 <(exports "$1") <(exports "$2") | grep @@ | grep -v PRIVATE | grep -Ev "$SAFE" || true)
# All else that we export must hook a function of libc.
leaked=$(comm -23 <(exports "$1" | grep -Ev '^(_?ibv_|urnicdv_|_*mlx5dv_|__odr_asan)') \
    <(exports "$(cc -print-file-name=libc.so.6)" | sed 's/@.*//' | sort -u))
[[ -z $missing ]] || echo "not interposed: $missing"
[[ -z $leaked ]] || echo "leaked: $leaked"
[[ -z $missing$leaked ]] && exports "$1" | grep -x ibv_query_gid_type
