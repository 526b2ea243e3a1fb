/* A DevX command while it runs, and the objects that commands make. */
#pragma once
#include "mlx5/devx/layout.h"
#include "mlx5/front.h"
#include "mlx5/rings.h"

/* All is a copy, so the program cannot change it between a check and a use. */
struct command {
	struct context *context;
	const char *name; /* of its opcode */
	uint16_t opcode;
	uint8_t in[LONG_COMMAND_BYTES]; /* zeros past the program's bytes */
	/* What follows those, in the program's memory. */
	const uint8_t *rest;
	size_t rest_length;
	uint8_t out[HEADER_BYTES + CAPABILITY_BYTES]; /* zeros at first */
	struct object *object;			      /* that it is about, or has made */
};

/* Each kind of command returns an enum command_status. */
typedef int command_function(struct command *command);

/* Yields the status. */
#define fail(command, status, format, ...) \
	refuse(STATUS_##status, "DevX command %s refused: " format, (command)->name, ##__VA_ARGS__)
#define bad_parameter(command, ...) fail(command, BAD_PARAMETER, __VA_ARGS__)
/* For what `objects` has refused, and explained. */
int status_of_errno(int err);

uint64_t field_get(const uint8_t *bytes, enum field field);
void field_set(uint8_t *bytes, enum field field, uint64_t value);

/* For a field of at most 32 bits. */
static inline uint32_t get(const uint8_t *bytes, enum field field)
{
	return (uint32_t)field_get(bytes, field);
}

/* The handle of a CQ, a QP, an RMP, a DC target, a key or a PD that a command has made. */
struct mlx5dv_devx_obj {
	struct object *object;
	uint32_t number;
	int (*stop)(struct object *object); /* that of its kind */
	struct list subscriptions;	    /* see mlx5/devx/events.h */
	uint8_t context[RMPC_BYTES];	    /* as at its creation, for queries */
};

struct umem {
	struct object object;
	struct region region; /* keeps its pages; it is its own PD, so no request can name it */
};

extern const struct front_end devx_front_end;

static inline struct builder devx_builder(struct context *context)
{
	return (struct builder){ .front = &devx_front_end, .context = context };
}

/* NULL for an object of the verbs. */
static inline struct mlx5dv_devx_obj *devx_handle(const struct object *object)
{
	return object->front == &devx_front_end ? object_handle(object) : NULL;
}

/* The context in the handle of the command's object, which a command has made. */
uint8_t *kept_context(const struct command *command);

/* The number by which commands name it. */
uint32_t devx_number(const struct object *object);

/* Each of these finds an object by the number in the field called `what`, and returns a status. */
int find_pd(struct command *command, uint32_t number, struct pd **pd);
int find_srq(struct command *command, uint32_t number, struct srq_object **srq);
int find_cq(struct command *command, const char *what, uint32_t number, struct cq_object **cq);
int find_uar(struct command *command, uint32_t number);

/* A part of a block of user memory. */
struct umem_part {
	const char *what;
	uint32_t umem;
	uint64_t offset, size;
};

int find_memory(struct command *command, struct umem_part part, struct object **umem,
		struct span *span);
/* The same for a doorbell record. */
int find_record(struct command *command, uint32_t umem, uint64_t offset, struct object **found,
		struct span *span);
