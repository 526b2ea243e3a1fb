// What the programs for a real GPU share. Each runs on every host of a lab, by `urnic on all`.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <unistd.h>

#define REQUIRE(condition)                                                           \
	do {                                                                         \
		if (!(condition)) {                                                  \
			fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
			_exit(1);                                                    \
		}                                                                    \
	} while (0)

// For the calls of CUDA, NCCL, NVSHMEM and libibverbs, which all return 0 for success.
#define MUST(call)                                                                            \
	do {                                                                                  \
		int result_ = (int)(call);                                                    \
		if (result_) {                                                                \
			fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, result_); \
			_exit(1);                                                             \
		}                                                                             \
	} while (0)

inline int number_in(const char *variable)
{
	REQUIRE(getenv(variable));
	return atoi(getenv(variable));
}

// Rank 0's bytes reach the others through this file, which must not exist yet.
inline void share(const char *path, int rank, void *bytes, size_t size)
{
	std::string draft = std::string(path) + ".new";
	FILE *file = rank ? nullptr : fopen(draft.c_str(), "w");

	if (!rank) {
		REQUIRE(file && fwrite(bytes, size, 1, file) == 1 && !fclose(file));
		MUST(rename(draft.c_str(), path));
		return;
	}
	while (!(file = fopen(path, "r")))
		usleep(10000);
	REQUIRE(fread(bytes, size, 1, file) == 1);
	fclose(file);
}
