/* Executes the program of `urnic run`, after checking that the loader will preload into it. */
#include "cli/program.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "base/log.h"
#include "base/sys.h"

static bool is_executable(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

/* Searches as execvp() does. */
static bool find_program(const char *name, char path[PATH_MAX])
{
	if (strchr(name, '/'))
		return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_executable(path);
	for (const char *at = getenv("PATH") ?: "/bin:/usr/bin";; at++) {
		int length = (int)strcspn(at, ":");

		if (snprintf(path, PATH_MAX, "%.*s%s%s", length, at, length ? "/" : "", name) <
			    PATH_MAX &&
		    is_executable(path))
			return true;
		at += length;
		if (!*at)
			return false;
	}
}

bool program_exists(const char *name)
{
	return find_program(name, (char[PATH_MAX]){ 0 });
}

static const char *check_loader(int fd, const Elf64_Phdr *segment)
{
	char loader[PATH_MAX] = "";

	if (pread(fd, loader, MIN(segment->p_filesz, sizeof(loader) - 1),
		  (off_t)segment->p_offset) > 0 &&
	    strstr(loader, "/ld-musl-"))
		return "is linked with musl, and urnic with glibc; use a glibc build of it";
	return NULL;
}

/*
 * Returns why the loader cannot preload into an ELF file, or NULL. A script is its interpreter's
 * business.
 */
static const char *check_elf(int fd)
{
	Elf64_Ehdr file;
	Elf64_Phdr segment;

	if (pread(fd, &file, sizeof(file), 0) != sizeof(file) ||
	    memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (file.e_ident[EI_CLASS] != ELFCLASS64)
		return "is a 32-bit program, and urnic is 64-bit; use a 64-bit build";
	for (unsigned int i = 0; i < file.e_phnum; i++)
		if (pread(fd, &segment, sizeof(segment),
			  (off_t)(file.e_phoff + i * sizeof(segment))) == sizeof(segment) &&
		    segment.p_type == PT_INTERP)
			return check_loader(fd, &segment);
	return "is statically linked, so urnic cannot be loaded into it; link it with the shared libibverbs";
}

static bool gains_privilege(const char *path)
{
	struct stat status;
	struct statvfs mount;

	if (stat(path, &status) || (!statvfs(path, &mount) && mount.f_flag & ST_NOSUID))
		return false;
	return (status.st_mode & S_ISUID && status.st_uid != getuid()) ||
	       (status.st_mode & S_ISGID && status.st_gid != getgid()) ||
	       (getuid() && getxattr(path, "security.capability", NULL, 0) > 0);
}

static const char *check_program(const char *path)
{
	if (gains_privilege(path))
		return "is setuid, setgid or has capabilities, so the loader would ignore urnic; run a plain copy of it, or put it before `urnic run`";
	/* The loader has no loader of its own, but it preloads into the program that it is given.
	 */
	if (!strncmp(basename(path), "ld-linux-", strlen("ld-linux-")))
		return NULL;

	int fd = sys_open(path, O_RDONLY);
	const char *problem = fd < 0 ? NULL : check_elf(fd);

	fd_close(fd);
	return problem;
}

int program_exec(char **arguments)
{
	char path[PATH_MAX];
	const char *problem = find_program(arguments[0], path) ? check_program(path) : NULL;

	if (problem) {
		log_line("%s %s", arguments[0], problem);
		return EXIT_CANNOT_RUN;
	}
	return program_exec_any(arguments);
}

int program_exec_any(char **arguments)
{
	execvp(arguments[0], arguments);
	if (errno == ENOENT) {
		log_line("%s: program not found; install it, or give its path", arguments[0]);
		return EXIT_NOT_FOUND;
	}
	log_line("cannot run %s: %m; check that it is an executable file", arguments[0]);
	return EXIT_CANNOT_RUN;
}
