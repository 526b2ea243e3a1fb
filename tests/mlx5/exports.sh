#!/bin/bash
# exports.sh LIBURNIC LIBMLX5: each call of libmlx5 is ours too, and so is each of NEW_RDMA_CORE's.
set -euo pipefail

calls() { nm -D --defined-only "$@" | grep -oE '_*mlx5dv_\w+' | sort -u; }

missing=$(comm -13 <(calls "$1") <(calls "$2" ${NEW_RDMA_CORE:+"$NEW_RDMA_CORE/lib/libmlx5.so.1"}))
[[ -z $missing ]] || echo "not interposed: $missing"
[[ -z $missing ]] && calls "$2" | grep -x mlx5dv_init_obj
