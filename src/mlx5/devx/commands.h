/* What each file of this folder carries out. */
#pragma once
#include "mlx5/devx/command.h"

command_function query_capabilities, query_roce_address, query_lag;
command_function create_cq, modify_cq, query_cq;
command_function create_rmp, modify_rmp, query_rmp;
command_function create_qp, modify_qp, query_qp;
command_function create_dct, drain_dct, query_dct;
command_function create_mkey, query_mkey;
