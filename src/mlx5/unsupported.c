/*
 * The calls of libmlx5 that we lack. They are exported all the same, since its own could crash on
 * our objects. No header is included: they ignore their arguments, and many are newer than ours.
 */
#include "verbs/unsupported.h"

#define RETURNS_NOTHING(name) LACKS(void, name, )

/* clang-format off */

/* Steering, and rewriting frames. */
RETURNS_NULL(__mlx5dv_create_flow)
RETURNS_NULL(mlx5dv_create_flow)
RETURNS_NULL(mlx5dv_create_flow_action_esp)
RETURNS_NULL(mlx5dv_create_flow_action_modify_header)
RETURNS_NULL(mlx5dv_create_flow_action_packet_reformat)
RETURNS_NULL(mlx5dv_create_flow_matcher)
RETURNS_NULL(mlx5dv_create_steering_anchor)
RETURNS_ERRNO(mlx5dv_destroy_flow_matcher)
RETURNS_ERRNO(mlx5dv_destroy_steering_anchor)
RETURNS_NULL(mlx5dv_dr_action_create_aso)
RETURNS_NULL(mlx5dv_dr_action_create_default_miss)
RETURNS_NULL(mlx5dv_dr_action_create_dest_array)
RETURNS_NULL(mlx5dv_dr_action_create_dest_devx_tir)
RETURNS_NULL(mlx5dv_dr_action_create_dest_ib_port)
RETURNS_NULL(mlx5dv_dr_action_create_dest_ibv_qp)
RETURNS_NULL(mlx5dv_dr_action_create_dest_root_table)
RETURNS_NULL(mlx5dv_dr_action_create_dest_table)
RETURNS_NULL(mlx5dv_dr_action_create_dest_vport)
RETURNS_NULL(mlx5dv_dr_action_create_drop)
RETURNS_NULL(mlx5dv_dr_action_create_flow_counter)
RETURNS_NULL(mlx5dv_dr_action_create_flow_meter)
RETURNS_NULL(mlx5dv_dr_action_create_flow_sampler)
RETURNS_NULL(mlx5dv_dr_action_create_modify_header)
RETURNS_NULL(mlx5dv_dr_action_create_packet_reformat)
RETURNS_NULL(mlx5dv_dr_action_create_pop_vlan)
RETURNS_NULL(mlx5dv_dr_action_create_push_vlan)
RETURNS_NULL(mlx5dv_dr_action_create_tag)
RETURNS_ERRNO(mlx5dv_dr_action_destroy)
RETURNS_ERRNO(mlx5dv_dr_action_modify_aso)
RETURNS_ERRNO(mlx5dv_dr_action_modify_flow_meter)
RETURNS_ERRNO(mlx5dv_dr_aso_other_domain_link)
RETURNS_ERRNO(mlx5dv_dr_aso_other_domain_unlink)
RETURNS_NOTHING(mlx5dv_dr_domain_allow_duplicate_rules)
RETURNS_NULL(mlx5dv_dr_domain_create)
RETURNS_ERRNO(mlx5dv_dr_domain_destroy)
RETURNS_NOTHING(mlx5dv_dr_domain_set_reclaim_device_memory)
RETURNS_ERRNO(mlx5dv_dr_domain_sync)
RETURNS_NULL(mlx5dv_dr_matcher_create)
RETURNS_ERRNO(mlx5dv_dr_matcher_destroy)
RETURNS_ERRNO(mlx5dv_dr_matcher_set_layout)
RETURNS_NULL(mlx5dv_dr_rule_create)
RETURNS_ERRNO(mlx5dv_dr_rule_destroy)
RETURNS_NULL(mlx5dv_dr_table_create)
RETURNS_ERRNO(mlx5dv_dr_table_destroy)
RETURNS_ERRNO(mlx5dv_dump_dr_domain)
RETURNS_ERRNO(mlx5dv_dump_dr_matcher)
RETURNS_ERRNO(mlx5dv_dump_dr_rule)
RETURNS_ERRNO(mlx5dv_dump_dr_table)

/* Encryption and signatures. */
RETURNS_ERRNO(_mlx5dv_mkey_check)
RETURNS_ERRNO(mlx5dv_crypto_login)
RETURNS_NULL(mlx5dv_crypto_login_create)
RETURNS_ERRNO(mlx5dv_crypto_login_destroy)
RETURNS_ERRNO(mlx5dv_crypto_login_query)
RETURNS_ERRNO(mlx5dv_crypto_login_query_state)
RETURNS_ERRNO(mlx5dv_crypto_logout)
RETURNS_NULL(mlx5dv_dek_create)
RETURNS_ERRNO(mlx5dv_dek_destroy)
RETURNS_ERRNO(mlx5dv_dek_query)
RETURNS_ERRNO(mlx5dv_qp_cancel_posted_send_wrs)

/* VFIO, and event queues. */
RETURNS_NULL(mlx5dv_devx_alloc_msi_vector)
RETURNS_NULL(mlx5dv_devx_create_eq)
RETURNS_ERRNO(mlx5dv_devx_destroy_eq)
RETURNS_ERRNO(mlx5dv_devx_free_msi_vector)
RETURNS_NULL(mlx5dv_get_vfio_device_list)
RETURNS_ERRNO(mlx5dv_vfio_get_events_fd)
RETURNS_ERRNO(mlx5dv_vfio_process_events)

/* Bonded ports. */
RETURNS_ERRNO(mlx5dv_modify_qp_lag_port)
RETURNS_ERRNO(mlx5dv_query_qp_lag_port)

/* Sharing objects with other processes. */
RETURNS_NOTHING(_mlx5dv_get_export_sizes)
RETURNS_ERRNO(mlx5dv_devx_obj_export)
RETURNS_NULL(mlx5dv_devx_obj_import)
RETURNS_NOTHING(mlx5dv_devx_obj_unimport)
RETURNS_ERRNO(mlx5dv_devx_umem_export)
RETURNS_NULL(mlx5dv_devx_umem_import)
RETURNS_NOTHING(mlx5dv_devx_umem_unimport)
RETURNS_ERRNO(mlx5dv_var_export)
RETURNS_NULL(mlx5dv_var_import)
RETURNS_NOTHING(mlx5dv_var_unimport)

/* The rest. */
RETURNS_NULL(mlx5dv_alloc_var)
RETURNS_NULL(mlx5dv_create_wq)
RETURNS_ERRNO(mlx5dv_devx_ind_tbl_modify)
RETURNS_ERRNO(mlx5dv_devx_ind_tbl_query)
RETURNS_ERRNO(mlx5dv_devx_wq_modify)
RETURNS_ERRNO(mlx5dv_devx_wq_query)
RETURNS_NULL(mlx5dv_dm_map_op_addr)
RETURNS_NOTHING(mlx5dv_free_var)
RETURNS_ERRNO(mlx5dv_set_context_attr)
/* clang-format on */

EXPORT int mlx5dv_get_data_direct_sysfs_path(void);

/* A card without a second way to the GPU says this, and NCCL and UCX ask each card. */
int mlx5dv_get_data_direct_sysfs_path(void)
{
	errno = ENODEV;
	return ENODEV;
}
