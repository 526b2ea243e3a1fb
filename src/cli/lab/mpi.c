/* The files and variables of Open MPI 4 and 5, MPICH, UCX, libfabric and NCCL. */
#include "cli/lab/mpi.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "abi/settings.h"
#include "base/log.h"
#include "base/sys.h"
#include "cli/lab/hosts.h"
#include "cli/options.h"

/* Under this name, no launcher passes it the options of ssh. */
#define RSH LAB_DIRECTORY "/rsh"
#define MPICH_HOSTS LAB_DIRECTORY "/hostfile"
#define OPEN_MPI_HOSTS LAB_DIRECTORY "/hostfile.slots"

static const char *const variables[][2] = {
	/* Where the ranks go: one to each host in turn, however many there are. */
	{ "HYDRA_HOST_FILE", MPICH_HOSTS },
	{ "HYDRA_LAUNCHER", "rsh" },
	{ "HYDRA_LAUNCHER_EXEC", RSH },
	{ "OMPI_MCA_orte_default_hostfile", OPEN_MPI_HOSTS },
	{ "OMPI_MCA_plm_rsh_agent", RSH },
	{ "OMPI_MCA_rmaps_base_oversubscribe", "1" },
	{ "PRTE_MCA_prte_default_hostfile", OPEN_MPI_HOSTS },
	{ "PRTE_MCA_plm_ssh_agent", RSH },
	{ "PRTE_MCA_rmaps_default_mapping_policy", "node:oversubscribe" },
	{ "OMPI_ALLOW_RUN_AS_ROOT", "1" },
	{ "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1" },
	/* The hosts share their cores, so each must not bind its first rank to the first. */
	{ "OMPI_MCA_hwloc_base_binding_policy", "none" },
	{ "PRTE_MCA_hwloc_default_binding_policy", "none" },
	{ "OMPI_MCA_mpi_yield_when_idle", "1" },
	/* A thread that starts a rank notes its pid too late for one that ends at once, and mpirun
	   then hangs. */
	{ "PRTE_MCA_odls_base_max_threads", "0" },
	/* Two labs have the same names and pids, and would meet in /tmp. */
	{ "OMPI_MCA_orte_tmpdir_base", "/dev/shm" },
	{ "PRTE_MCA_prte_tmpdir_base", "/dev/shm" },
	/* Left to itself, each of these takes TCP for a device that it does not know. */
	{ "OMPI_MCA_pml", "ucx" },
	{ "OMPI_MCA_osc", "ucx" },
	{ "OMPI_MCA_btl", "self" },
	{ "OMPI_MCA_pml_ucx_tls", "any" },
	{ "OMPI_MCA_pml_ucx_devices", "any" },
	{ "FI_PROVIDER", "verbs" },
	/* The hosts share their GPUs' NVLink, which NCCL would prefer. And no rail leads to
	   another. */
	{ "NCCL_MNNVL_ENABLE", "0" },
	{ "NCCL_CROSS_NIC", "0" },
};

static bool write_hosts(const char *path, const char *suffix)
{
	FILE *file = fopen(path, "we");

	for (uint32_t host = 1; file && host <= lab->hosts; host++)
		fprintf(file, HOST_NAME "%s\n", host, suffix);
	return file && !fclose(file);
}

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* Open MPI writes its remote commands for the login shell, or if that is no shell for $SHELL. */
static const char *remote_shell(void)
{
	const struct passwd *user = getpwuid(getuid());
	const char *shell =
		user && ends_with(user->pw_shell, "sh") ? user->pw_shell : getenv("SHELL");

	if (shell && ends_with(shell, "tcsh"))
		return "tcsh -f";
	return shell && ends_with(shell, "csh") ? "csh -f" : "/bin/sh";
}

static bool write_rsh(void)
{
	FILE *file = fopen(RSH, "we");

	if (file)
		fprintf(file,
			"#!/bin/sh\nhost=$1\nshift\nexec " LAB_BIN
			"/urnic on \"$host\" -- %s -c \"$*\"\n",
			remote_shell());
	return file && !fclose(file) && !chmod(RSH, 0755);
}

/* --strict refuses the READ that UCX sends for a fence, and --check reports it. */
static void avoid_ucx_fence(void)
{
	const struct settings *settings = settings_get();

	if (!settings || !(settings->strict || settings->check))
		return;
	setenv("UCX_FENCE_MODE", "weak", 0);
	setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 0); /* versions before 1.16 lack the variable */
}

bool mpi_has_variable(const char *assignment)
{
	static const char *const prefixes[] = {
		"HYDRA_", "OMPI_", "PRTE_", "UCX_", "FI_", "NCCL_", "CUDA_MODULE_LOADING="
	};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(assignment, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

/* UCX warns of a transport that it lacks, so it gets CUDA's only with --gpudirect. */
static void choose_transports(void)
{
	const struct settings *settings = settings_get();

	if (settings && !getenv("UCX_TLS"))
		set_joined("UCX_TLS",
			   settings->mlx5dv ? "rc_mlx5,dc_mlx5,ud_mlx5,self"
					    : "rc_verbs,ud_verbs,self",
			   ",", settings->gpudirect ? "cuda_copy" : "");
}

bool mpi_prepare(void)
{
	char command[PATH_MAX];

	if (!realpath("/proc/self/exe", command) || mkdir(LAB_BIN, 0755) ||
	    symlink(command, LAB_BIN "/urnic") || !write_rsh() || !write_hosts(MPICH_HOSTS, "") ||
	    !write_hosts(OPEN_MPI_HOSTS, " slots=1")) {
		log_line("cannot write the lab's files for MPI: %m");
		return false;
	}
	set_joined("PATH", LAB_BIN, ":", getenv("PATH") ?: "/usr/bin:/bin");
	choose_transports();
	/* NCCL knows a host by its name, unless this gives them all the same. */
	unsetenv("NCCL_HOSTID");
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		setenv(variables[i][0], variables[i][1], 0);
	avoid_ucx_fence();
	return true;
}
