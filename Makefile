# A thin layer over CMake. README.md and docs/internals/testing.md describe the targets.
BUILD ?= build
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
STACKS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/urnic/stacks
SOAK_SEEDS ?= 100000
SOAK_SECONDS ?= 600
SOAK_KILLS ?= 500
# A label of tests that `make test` is to leave out.
WITHOUT ?=
MAKEFLAGS += --no-print-directory

# Ninja has less overhead. A build directory keeps the generator that it was made with.
ifneq ($(shell command -v ninja),)
export CMAKE_GENERATOR ?= Ninja
endif

compile = cmake -S . -B $(BUILD) $(1) $(CMAKE_FLAGS) >/dev/null && cmake --build $(BUILD) -j $(JOBS)
# Many tests only wait, so more of them run than there are cores.
ctest = cd $(BUILD) && ctest --output-on-failure --no-tests=error $(CTEST_FLAGS) -j 4
asan = BUILD=$(BUILD)-asan CMAKE_FLAGS='$(CMAKE_FLAGS) -DURNIC_SANITIZE=address,undefined'
tsan = BUILD=$(BUILD)-tsan CMAKE_FLAGS='$(CMAKE_FLAGS) -DURNIC_SANITIZE=thread'

.PHONY: all demo test test-interop test-stacks test-standin test-gpu test-asan test-tsan fuzz soak coverage bench lint \
	format install deb cross-arm64 clean build-tests build-asan build-tsan build-fuzz
.NOTPARALLEL:

all:
	@$(call compile)

demo:
	@scripts/need build demo
	@$(call compile)
	@BUILD=$(abspath $(BUILD)) scripts/demo

build-tests:
	@scripts/need build test
	@$(call compile,-DURNIC_TESTS=ON)

build-asan:
	@$(MAKE) build-tests $(asan)

build-tsan:
	@$(MAKE) build-tests $(tsan)

build-fuzz:
	@scripts/need build test fuzz
	@$(MAKE) all BUILD=$(BUILD)-fuzz CMAKE_FLAGS='$(CMAKE_FLAGS) -DCMAKE_C_COMPILER=clang -DURNIC_FUZZ=ON'

test: build-tests
	@$(ctest) -LE 'interop|stacks$(WITHOUT:%=|%)'

test-interop:
	@scripts/need build test interop
	@$(call compile,-DURNIC_TESTS=ON)
	@$(ctest) -L interop

test-stacks:
	@scripts/need build test stacks
	@scripts/stacks '$(STACKS)'
	@$(call compile,-DURNIC_TESTS=ON)
	@export STACKS="$$(realpath '$(STACKS)')" && $(ctest) -L stacks

test-standin: build-tests
	@scripts/need build test stacks standin
	@scripts/stacks '$(STACKS)' gpu
	@cmake --build $(BUILD) -t standin_runtime standin_nvml
	@BUILD=$(abspath $(BUILD)) STACKS="$$(realpath '$(STACKS)')" tests/gpu/stacks.sh

# 77 is the status of a test that has said why it is skipped.
test-gpu: all
	@BUILD=$(abspath $(BUILD)) tests/gpu/real/run.sh || test $$? = 77

test-asan:
	@$(MAKE) test $(asan)

# Only our own tests: other people's programs have races of their own.
test-tsan:
	@$(MAKE) test $(tsan) CTEST_FLAGS="-L 'unit|behaviour' $(CTEST_FLAGS)"

fuzz: build-fuzz
	@BUILD=$(abspath $(BUILD))-fuzz tests/fuzz/run.sh $(ONLY)

soak: build-tests
	@export SOAK=1 && $(ctest) -L longer
	$(BUILD)/tests/sim 1 $(SOAK_SEEDS)
	@BUILD=$(abspath $(BUILD)) KILL_ROUNDS=$(SOAK_KILLS) tests/survival/kills.sh
	@BUILD=$(abspath $(BUILD)) RANDOM_SECONDS=$(SOAK_SECONDS) tests/process/random_verbs.sh
	@BUILD=$(abspath $(BUILD)) RACE_SEEDS=20 tests/races/gallery.sh
	@BUILD=$(abspath $(BUILD)) tests/races/stacks.sh 0 5
	@BUILD=$(abspath $(BUILD)) tests/why/large.sh
	@BUILD=$(abspath $(BUILD)) tests/subnet/large.sh
	@BUILD=$(abspath $(BUILD)) tests/mlx5/mpi.sh system all
	@FUZZ_SECONDS=$(SOAK_SECONDS) $(MAKE) fuzz

coverage:
	@find $(BUILD)-coverage -name '*.gcda' -delete 2>/dev/null || true
	@$(MAKE) test BUILD=$(BUILD)-coverage CMAKE_FLAGS='$(CMAKE_FLAGS) -DURNIC_COVERAGE=ON' \
		CTEST_FLAGS="-E 'programs/(perftest|rdmacm|tools)|cli/'"
	@scripts/coverage $(BUILD)-coverage

bench:
	@scripts/need build test bench
	@$(call compile,-DURNIC_TESTS=ON)
	@BUILD=$(abspath $(BUILD)) STACKS='$(abspath $(STACKS))' bench/run.sh

lint:
	@scripts/need build test lint
	@scripts/lint

format:
	find src include tests bench examples -name '*.[ch]' | xargs clang-format -i

install: all
	cmake --install $(BUILD) --prefix '$(PREFIX)'

deb:
	@scripts/need build deb
	@$(call compile)
	@scripts/deb $(BUILD)

cross-arm64:
	@scripts/need build cross
	@scripts/cross-arm64 $(BUILD)-arm64

clean:
	rm -rf $(BUILD) $(addprefix $(BUILD)-,asan tsan fuzz coverage arm64)
