/* The user's settings. Each is an option of `urnic run`, and reaches the library as a variable. */
#pragma once

#include <net/if.h>

#include <linux/limits.h>

#include "abi/gpu_place.h"
#include "abi/instance.h"
#include "abi/model.h"
#include "base/limits.h"
#include "base/suppress.h"
#include "fault/hostility.h"

#define NAME_PREFIX_MAX 32
#define PROBLEM_SIZE FAULT_PROBLEM_SIZE

/* Whether large messages on one host are copied straight from one process to the other. */
enum one_copy {
	ONE_COPY_AUTO, /* where the host allows it */
	ONE_COPY_OFF,
	ONE_COPY_ALLOW_PTRACE, /* the same, after lifting Yama's protection of this process */
};

struct settings {
	char name[NAME_PREFIX_MAX + 1]; /* what each device's name begins with */
	uint32_t netdev_count;
	char netdevs[MAX_NETDEVS][IF_NAMESIZE]; /* the interfaces that are open for RoCE */
	int cm_dscp;				/* -1 for the connection's own class */
	bool ecn;				/* RoCE v2 packets are marked as ECN-capable */
	int devices;				/* how many there are */
	bool infiniband;			/* the link layer; or else Ethernet */
	bool raw;				/* urnic sends whole frames itself */
	int vlan;				/* -1 for no tag */
	int cm_pcp;				/* -1 for the connection's own priority */
	int cm_roce; /* the RoCE version by which the connection manager connects */
	enum one_copy one_copy;
	struct fault_rules faults;
	struct hostility hostility;
	char capture[PATH_MAX]; /* empty for none */
	char trace[PATH_MAX];	/* empty for none */
	int trace_buffer;	/* in MiB, for each process */
	char log[PATH_MAX];	/* empty for stderr */
	bool explain, check, strict;
	uint32_t findings; /* a bit for each enum finding_kind that --check reports */
	struct suppressions suppressions;
	int error_exitcode; /* 0 for none */
	struct instance instance;
	struct model model;
	bool mlx5dv; /* the card has libmlx5's direct verbs; it is then a ConnectX */
	bool gpudirect;
	char gpu[GPU_PATH_SIZE]; /* its GPU's directory, or its PCI address, or empty */
	uint64_t memlock;	 /* in bytes, in place of RLIMIT_MEMLOCK; or OWN_MEMLOCK */
};

#define OWN_MEMLOCK (UINT64_MAX - 1)

/* How one setting is spelt and read. */
struct setting {
	const char *option, *variable; /* the option lacks its two dashes */
	const char *argument;	       /* NULL for a switch, which is on or off */
	const char *help;	       /* its line in --help */
	bool repeats;		       /* the variable holds a list, with commas */
	/* Returns NULL, or what the value should have been. */
	const char *(*parse)(struct settings *settings, const char *value);
	/* In its place, for a setting that has more to say. Returns false, with a whole line. */
	bool (*read)(struct settings *settings, const char *value, char problem[PROBLEM_SIZE]);
	/* If not NULL, the argument may be left out, and this stands for it. It comes only after =.
	 */
	const char *implied;
	/* With neither function: where a switch's bool lies, or an int within these bounds. */
	size_t field;
	int low, high;
};

/* Ends with an empty entry. */
extern const struct setting all_settings[];

/* Reads the environment. Returns false, with a line for the user, if a value is wrong. */
bool settings_read(struct settings *settings, char problem[PROBLEM_SIZE]);

/* Reads that one variable's value into the two fields. Returns false if it is wrong. */
bool settings_read_gpudirect(const char *value, bool *on, char gpu[GPU_PATH_SIZE]);

/* This process's settings, read once. NULL, after a line on stderr, if they are wrong. */
const struct settings *settings_get(void);

/* That limit of this process's device. The settings must be valid. */
static inline uint64_t device_limit(enum limit limit)
{
	return model_limit(&settings_get()->model, limit);
}

/* Whose limit that is, as in "an E810". */
static inline const char *device_limit_source(enum limit limit)
{
	return model_source(&settings_get()->model, limit);
}
