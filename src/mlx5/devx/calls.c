/* The table of commands, and the calls that hand them in. */
#include "mlx5/devx/calls.h"

#include "mlx5/devx/commands.h"
#include "mlx5/devx/events.h"
#include "mlx5/devx/services.h"

/* What a command may be about. */
enum subject {
	ABOUT_NOTHING,
	ABOUT_CQ,
	ABOUT_QP,
	ABOUT_DCT,
	ABOUT_RMP,
	ABOUT_MKEY
};

static int alloc_pd(struct command *command)
{
	struct pd *pd = pd_create(devx_builder(command->context));

	command->object = OBJECT_OF(pd);
	return pd ? STATUS_OK : status_of_errno(errno);
}

#define COMMAND(code, its_call, about, length, function)                           \
	{                                                                          \
		.opcode = (code), .name = #code, .call = CALL_##its_call,          \
		.subject = ABOUT_##about, .in_length = (length), .run = (function) \
	}
#define TRANSITION(code) COMMAND(code, MODIFY, QP, QPC_AT + QPC_BYTES, modify_qp)

static const struct command_traits {
	uint16_t opcode;
	uint16_t in_length; /* at least */
	enum call call;
	enum subject subject;
	const char *name;
	command_function *run;
} commands[] = {
	COMMAND(QUERY_HCA_CAP, GENERAL, NOTHING, HEADER_BYTES, query_capabilities),
	COMMAND(QUERY_ROCE_ADDRESS, GENERAL, NOTHING, HEADER_BYTES, query_roce_address),
	COMMAND(QUERY_LAG, GENERAL, NOTHING, HEADER_BYTES, query_lag),
	COMMAND(ALLOC_PD, CREATE, NOTHING, HEADER_BYTES, alloc_pd),
	COMMAND(CREATE_CQ, CREATE, NOTHING, LONG_COMMAND_BYTES, create_cq),
	COMMAND(MODIFY_CQ, MODIFY, CQ, HEADER_BYTES + CQC_BYTES, modify_cq),
	COMMAND(QUERY_CQ, QUERY, CQ, HEADER_BYTES, query_cq),
	COMMAND(CREATE_RMP, CREATE, NOTHING, LONG_COMMAND_BYTES, create_rmp),
	COMMAND(MODIFY_RMP, MODIFY, RMP, LONG_COMMAND_BYTES, modify_rmp),
	COMMAND(QUERY_RMP, QUERY, RMP, HEADER_BYTES, query_rmp),
	COMMAND(CREATE_QP, CREATE, NOTHING, LONG_COMMAND_BYTES, create_qp),
	TRANSITION(RST2INIT_QP),
	TRANSITION(INIT2INIT_QP),
	TRANSITION(INIT2RTR_QP),
	TRANSITION(RTR2RTS_QP),
	TRANSITION(RTS2RTS_QP),
	TRANSITION(SQERR2RTS_QP),
	COMMAND(TO_ERR_QP, MODIFY, QP, HEADER_BYTES, modify_qp),
	COMMAND(TO_RST_QP, MODIFY, QP, HEADER_BYTES, modify_qp),
	COMMAND(QUERY_QP, QUERY, QP, HEADER_BYTES, query_qp),
	COMMAND(CREATE_DCT, CREATE, NOTHING, HEADER_BYTES + DCTC_BYTES, create_dct),
	COMMAND(DRAIN_DCT, MODIFY, DCT, HEADER_BYTES, drain_dct),
	COMMAND(QUERY_DCT, QUERY, DCT, HEADER_BYTES, query_dct),
	COMMAND(CREATE_MKEY, CREATE, NOTHING, LONG_COMMAND_BYTES, create_mkey),
	COMMAND(QUERY_MKEY, QUERY, MKEY, HEADER_BYTES, query_mkey),
};

/* ABOUT_NOTHING if no command is about such an object. */
static enum subject subject_of(const struct object *object)
{
	if (object->kind == OBJECT_CQ)
		return ABOUT_CQ;
	if (object->kind == OBJECT_SRQ)
		return container_of(object, struct srq_object, object)->type == IBV_SRQT_BASIC
			       ? ABOUT_RMP
			       : ABOUT_NOTHING;
	if (object->kind == OBJECT_MR)
		return ABOUT_MKEY;
	if (object->kind != OBJECT_QP)
		return ABOUT_NOTHING;

	enum qp_kind kind = container_of(object, struct qp_object, object)->kind;

	if (kind == QP_DC_TARGET)
		return ABOUT_DCT;
	return service_of_kind(kind) < 0 ? ABOUT_NOTHING : ABOUT_QP;
}

static int dispatch(struct command *command, enum call call, size_t in_length)
{
	static const char *const calls[] = { [CALL_GENERAL] = "general_cmd",
					     [CALL_CREATE] = "obj_create",
					     [CALL_MODIFY] = "obj_modify",
					     [CALL_QUERY] = "obj_query" };
	const struct command_traits *traits = commands;
	const struct object *object = command->object;

	while (traits < commands + ARRAY_SIZE(commands) && traits->opcode != command->opcode)
		traits++;
	if (traits == commands + ARRAY_SIZE(commands))
		return refuse(STATUS_BAD_OPCODE, "DevX command %#x is not supported",
			      command->opcode);
	command->name = traits->name;
	if (traits->call != call)
		return fail(command, BAD_OPCODE, "it is for mlx5dv_devx_%s()", calls[traits->call]);
	if (in_length < traits->in_length)
		return fail(command, BAD_INPUT_LENGTH, "it has %zu bytes, and needs %u", in_length,
			    traits->in_length);
	if (object && subject_of(object) != traits->subject)
		return fail(command, BAD_RESOURCE, "it is not for this %s",
			    object_kind_name(object));
	if (object && (!devx_number(object) || get(command->in, IN_NUMBER) != devx_number(object)))
		return fail(command, BAD_RESOURCE, "it names %#x, and was given %s %#x",
			    get(command->in, IN_NUMBER), object_kind_name(object),
			    devx_number(object));
	return traits->run(command);
}

static int stop(struct object *object)
{
	struct mlx5dv_devx_obj *handle = devx_handle(object);
	int err = handle->stop ? handle->stop(object) : 0;

	if (!err)
		devx_unsubscribe(handle);
	return err;
}

/* Completes the handle of what the command has made, or destroys that after a failure. */
static void finish_creation(struct command *command, int status)
{
	struct object *object = command->object;
	struct mlx5dv_devx_obj *handle = devx_handle(object);

	if (status) {
		object_destroy(object);
		return;
	}
	handle->object = object;
	handle->number = devx_number(object);
	handle->stop = object->stop;
	object->stop = stop;
	devx_allow_subscriptions(handle);
	field_set(command->out, OUT_NUMBER, handle->number);
}

int devx_call(enum call call, struct context *context, struct object **object, struct mailbox box)
{
	struct command command = { .context = context, .object = *object };

	if (!box.in || !box.out || box.in_length < HEADER_BYTES || box.out_length < HEADER_BYTES)
		return refuse(EINVAL,
			      "DevX command refused: it and its answer have at least %d bytes each",
			      HEADER_BYTES);
	memcpy(command.in, box.in, MIN(box.in_length, sizeof(command.in)));
	if (box.in_length > sizeof(command.in)) {
		command.rest = (const uint8_t *)box.in + sizeof(command.in);
		command.rest_length = box.in_length - sizeof(command.in);
	}
	command.opcode = (uint16_t)get(command.in, IN_OPCODE);

	int status = dispatch(&command, call, box.in_length);

	if (call == CALL_CREATE && command.object)
		finish_creation(&command, status);
	if (status) {
		memset(command.out, 0, sizeof(command.out));
		field_set(command.out, OUT_STATUS, (uint64_t)status);
		/* A card's syndromes are numbers for its maker to look up. Ours only repeat these
		 * two. */
		field_set(command.out, OUT_SYNDROME,
			  (uint64_t)command.opcode << 8 | (uint64_t)status);
	}
	memset(box.out, 0, box.out_length);
	memcpy(box.out, command.out, MIN(box.out_length, sizeof(command.out)));
	*object = status ? NULL : command.object;
	if (!status)
		return 0;
	/* Programs go on without a feature that says so. */
	return command.name ? EREMOTEIO : EOPNOTSUPP;
}

#define MAILBOX                                                                \
	(struct mailbox)                                                       \
	{                                                                      \
		.in = in, .in_length = inlen, .out = out, .out_length = outlen \
	}

EXPORT int mlx5dv_devx_general_cmd(struct ibv_context *context, const void *in, size_t inlen,
				   void *out, size_t outlen)
{
	struct object *none = NULL;

	return verb_result(direct_check(__func__, context)
				   ?: devx_call(CALL_GENERAL, to_context(context), &none, MAILBOX));
}

EXPORT struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *context, const void *in,
						      size_t inlen, void *out, size_t outlen)
{
	struct object *made = NULL;
	int err = direct_check(__func__, context)
			  ?: devx_call(CALL_CREATE, to_context(context), &made, MAILBOX);

	return err ? null_with(err) : object_handle(made);
}

EXPORT int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj *obj)
{
	return verb_result(object_destroy(obj->object));
}

static int call_on(const char *name, enum call call, struct object *object, struct mailbox box)
{
	struct ibv_context *context =
		&container_of(object->context, struct verbs_device, own)->verbs.context;

	return verb_result(direct_check(name, context)
				   ?: devx_call(call, object->context, &object, box));
}

#define CALL_ON(name, call, type, its_object)                                         \
	EXPORT int name(struct type *handle, const void *in, size_t inlen, void *out, \
			size_t outlen)                                                \
	{                                                                             \
		return call_on(__func__, call, its_object, MAILBOX);                  \
	}

#define BEHIND(type) (&container_of(handle, struct type, ibv)->own.object)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
CALL_ON(mlx5dv_devx_obj_modify, CALL_MODIFY, mlx5dv_devx_obj, handle->object)
CALL_ON(mlx5dv_devx_obj_query, CALL_QUERY, mlx5dv_devx_obj, handle->object)
CALL_ON(mlx5dv_devx_qp_modify, CALL_MODIFY, ibv_qp, &to_qp(handle)->object)
CALL_ON(mlx5dv_devx_qp_query, CALL_QUERY, ibv_qp, &to_qp(handle)->object)
CALL_ON(mlx5dv_devx_cq_modify, CALL_MODIFY, ibv_cq, BEHIND(verbs_cq))
CALL_ON(mlx5dv_devx_cq_query, CALL_QUERY, ibv_cq, BEHIND(verbs_cq))
CALL_ON(mlx5dv_devx_srq_modify, CALL_MODIFY, ibv_srq, BEHIND(verbs_srq))
CALL_ON(mlx5dv_devx_srq_query, CALL_QUERY, ibv_srq, BEHIND(verbs_srq))
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
