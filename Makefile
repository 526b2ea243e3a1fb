# A thin layer over CMake. README.md describes the targets.
BUILD ?= build
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

compile = cmake -S . -B $(BUILD) $(1) $(CMAKE_FLAGS) >/dev/null && cmake --build $(BUILD) -j $(JOBS)
ctest = cd $(BUILD) && ctest --output-on-failure --no-tests=error $(CTEST_FLAGS)

.PHONY: all demo test test-interop test-asan test-tsan bench lint format install clean
.NOTPARALLEL:

all:
	@$(call compile)

demo:
	@scripts/need build demo
	@$(call compile)
	@BUILD=$(abspath $(BUILD)) scripts/demo

test:
	@scripts/need build test
	@$(call compile,-DURNIC_TESTS=ON)
	@$(ctest) -j 2 -LE interop

test-interop:
	@scripts/need build test interop
	@$(call compile,-DURNIC_TESTS=ON)
	@$(ctest) -j 2 -L interop

test-asan:
	@$(MAKE) test BUILD=$(BUILD)-asan CMAKE_FLAGS='$(CMAKE_FLAGS) -DURNIC_SANITIZE=address,undefined'

# Only our own tests: other people's programs have races of their own.
test-tsan:
	@$(MAKE) test BUILD=$(BUILD)-tsan CMAKE_FLAGS='$(CMAKE_FLAGS) -DURNIC_SANITIZE=thread' \
		CTEST_FLAGS="-L 'unit|behaviour' $(CTEST_FLAGS)"

bench:
	@scripts/need build test bench
	@$(call compile,-DURNIC_TESTS=ON)
	@BUILD=$(abspath $(BUILD)) bench/run.sh

lint:
	@scripts/need build test lint
	@scripts/lint

format:
	find src include tests bench examples -name '*.[ch]' | xargs clang-format -i

install: all
	cmake --install $(BUILD) --prefix '$(PREFIX)'

clean:
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan
