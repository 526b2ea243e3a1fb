/* Writes DevX commands. The fields' places are written out here, apart from urnic's own. */
#pragma once
#include "../kit.h"

#define MEMORY_SIZE (1 << 18)
#define LOG_SIZE 4 /* of each ring */
#define USER_INDEX 0x123456
#define DC_KEY 0x1122334455667788
#define UNKNOWN_OPCODE 0x930
#define QPC 0xc0
#define PATH (QPC + 0xc0)
#define CONTEXT 0x80 /* of a CQ, a DC target or a key */
#define WQ 0x280

enum {
	RC,
	UD = 2,
	DCI = 5
};
enum {
	BAD_OPCODE = 2,
	BAD_PARAMETER,
	BAD_RESOURCE = 5,
	BAD_QP_STATE = 0x10,
	BAD_LENGTH = 0x50
};

/* One block of user memory holds all rings and records. */
extern uint8_t *memory;
extern size_t used;
extern struct mlx5dv_devx_umem *umem;
extern struct mlx5dv_devx_uar *uar;
extern uint32_t pdn;
extern uint32_t in[80] __attribute__((aligned(8))), out[1028] __attribute__((aligned(8)));

struct side {
	struct mlx5dv_devx_obj *cq, *qp;
	struct rings rings;
};

void set(size_t first, size_t width, uint64_t value);
uint32_t got(size_t first, size_t width);
void begin(uint16_t opcode, uint32_t number);
struct mlx5dv_devx_obj *try_create(void);
struct mlx5dv_devx_obj *create(uint32_t *number);
int modify(struct mlx5dv_devx_obj *object);
void query(struct mlx5dv_devx_obj *object, uint16_t opcode, uint32_t number);
void expect_status(bool failed, uint8_t status);
void open_devx(void);
/* Names the next page of the memory, by the fields at these two places. */
void *give_page(size_t id_field, size_t offset_field);
void draft_cq(struct mlx5dv_cq *cq);
/* With an `srq` of 0 it has a receive ring, unless it is a DCI. */
void draft_qp(struct side *side, uint8_t service, uint32_t srq);
void make_qp(struct side *side, uint8_t service, uint32_t srq);
/* Each transition takes only its own fields of these. */
void draft_transition(uint16_t opcode, uint32_t qpn, uint32_t peer);
void connect_to(struct side *side, uint32_t peer);
void make_pair(struct side *one, struct side *other, uint32_t srq);
struct mlx5_cqe64 run(struct side *side, struct draft draft);
/* A cyclic one. Its entries and its record are the last two pages that were given. */
void draft_rmp(void);
/* With every entry posted: entry N takes 100 bytes at N hundred. */
struct mlx5dv_devx_obj *make_rmp(uint32_t *number);
void draft_target(uint32_t cq, uint32_t rmp);
void draft_key(uint8_t mode, uint64_t start, uint64_t length);
struct mlx5dv_devx_event_channel *subscribe(struct mlx5dv_devx_obj *object, uint16_t event);
/* The event's entry is left in `out`. It is the last, and the channel is destroyed. */
void expect_devx_event(struct mlx5dv_devx_event_channel *channel, uint16_t event);
