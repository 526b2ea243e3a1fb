cmake_minimum_required(VERSION 3.16)
project(urnic VERSION 0.1.0 LANGUAGES C)

option(URNIC_TESTS "Build the tests and the benchmark's programs" OFF)
option(URNIC_WERROR "Treat warnings as errors" OFF)
set(URNIC_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

option(URNIC_FUZZ "Build the fuzzers, with clang" OFF)
option(URNIC_COVERAGE "Count the lines that run" OFF)
if(URNIC_FUZZ)
  set(URNIC_SANITIZE fuzzer-no-link,address,undefined)
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(-std=gnu17 -Wall -Wextra -Wshadow -Wmissing-prototypes -Wno-missing-field-initializers
                    $<$<BOOL:${URNIC_WERROR}>:-Werror>)
# A wide load of fields that were just stored one by one waits for every store before it, also for
# those to another core's lines.
add_compile_options(-fno-tree-slp-vectorize)
add_compile_definitions(_GNU_SOURCE URNIC_VERSION="${PROJECT_VERSION}")
add_compile_definitions($<$<BOOL:${URNIC_TESTS}>:URNIC_TEST_BUILD>)
include_directories(src include)
if(URNIC_COVERAGE)
  add_compile_options(--coverage -O0 -fprofile-update=atomic)
  add_link_options(--coverage -Wl,--exclude-libs,libgcov.a)
endif()
if(URNIC_SANITIZE)
  add_compile_definitions(URNIC_SANITIZED)
  # A report needs only lines, and the rest of the debugging information takes long to make.
  add_compile_options(-fsanitize=${URNIC_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${URNIC_SANITIZE})
  # With these checks in the code, gcc takes half as long again at -O2.
  if(URNIC_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    add_compile_options(-O1 -foptimize-sibling-calls)
  endif()
  if(URNIC_SANITIZE MATCHES thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    add_compile_options(-Wno-tsan)
  endif()
endif()

find_package(Threads REQUIRED)
find_library(IBVERBS ibverbs)
find_library(ISAL isal)
if(NOT IBVERBS OR NOT ISAL)
  message(FATAL_ERROR "urnic needs libibverbs and ISA-L: `scripts/need build` installs them")
endif()

# libibverbs' headers state no version, so a name that came with that version tells.
include(CheckCSourceCompiles)
function(verbs_have name result)
  set(CMAKE_REQUIRED_QUIET ON)
  check_c_source_compiles("#include <infiniband/verbs.h>\nint main(void) { return ${name}; }" found_${name})
  set(${result} ${found_${name}} PARENT_SCOPE)
  # The headers may be upgraded under a build directory.
  unset(found_${name} CACHE)
endfunction()
verbs_have(IBV_WC_ATOMIC_WRITE since_44)
if(NOT since_44)
  verbs_have(IBV_PORT_LINK_SPEED_NDR_SUP since_39)
  if(NOT since_39)
    message(FATAL_ERROR "urnic needs the headers of rdma-core 39 or later, and <infiniband/verbs.h> is older or missing")
  endif()
  include_directories(BEFORE compat)
endif()

function(sources_of result)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${patterns})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# All that exports nothing. Each program takes from it only what it uses.
sources_of(core_sources base wire queue fault fabric abi memory engine cm link host client device objects check
           devfs netlink agent)
add_library(core STATIC ${core_sources})
target_link_libraries(core PUBLIC ${ISAL} Threads::Threads ${CMAKE_DL_LIBS})

sources_of(library_sources verbs mlx5 shim)
add_library(library SHARED ${library_sources})
set_target_properties(library PROPERTIES OUTPUT_NAME urnic LINK_DEPENDS ${PROJECT_SOURCE_DIR}/src/liburnic.map)
# It depends on libc alone, since a preload's dependencies take the place of the program's own.
target_link_libraries(library PRIVATE core)
target_link_options(library PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/src/liburnic.map
                    -Wl,-z,nodelete -Wl,-z,now -Wl,-Bsymbolic-functions -Wl,--as-needed -Wl,--hash-style=gnu)
# What we free came from the first malloc(), and the program's own may come before our hooks.
target_link_options(library PRIVATE -Wl,--export-dynamic-symbol=free -Wl,--export-dynamic-symbol=realloc)
# Whatever the build type, these hooks must end in a jump, and work before a sanitizer is ready.
set_source_files_properties(src/shim/loader.c src/shim/symbols.c src/shim/syscall.c src/shim/unmapping.c
                            src/shim/allocator.c src/shim/masks.c src/shim/cuda.c PROPERTIES COMPILE_OPTIONS
                            "-O2;-foptimize-sibling-calls;-fno-builtin;-fno-sanitize=all;-fno-lto")

# ThreadSanitizer calls the sigaction hook before it is ready for instrumented code, and has
# nothing to say about the copies, which stand for DMA: what orders them is a packet. Inlining
# keeps them from its memcpy.
if(URNIC_SANITIZE MATCHES thread)
  set_source_files_properties(src/shim/signals.c src/memory/guard.c src/base/copy.c src/base/crc.c src/base/crc_fold.c
                              PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-minline-all-stringops")
endif()

sources_of(command_sources cli)
add_executable(urnic ${command_sources})
target_link_libraries(urnic PRIVATE core)
add_dependencies(urnic library)
set_target_properties(core library urnic PROPERTIES C_VISIBILITY_PRESET hidden)

# The hot path crosses several files.
include(CheckIPOSupported)
check_ipo_supported(RESULT have_lto)
if(have_lto AND NOT URNIC_SANITIZE AND NOT URNIC_COVERAGE AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  target_compile_options(core PRIVATE -flto -ffat-lto-objects)
  target_compile_options(library PRIVATE -flto)
  target_link_options(library PRIVATE -flto=auto)
  target_link_options(urnic PRIVATE -fno-lto)
endif()

# Plain bin and lib: each file finds the other from its own place.
install(TARGETS urnic library RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
configure_file(packaging/urnic.pc.in urnic.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/urnic.pc DESTINATION lib/pkgconfig)
install(FILES packaging/urnic.bash DESTINATION share/bash-completion/completions RENAME urnic)
install(FILES packaging/urnic.gdb DESTINATION share/urnic)
install(FILES docs/urnic.1 DESTINATION share/man/man1)
install(FILES docs/urnicdv.7 DESTINATION share/man/man7)

# The manual keeps the source's layout, so that its links work. The pages on how urnic is built stay
# behind, and the README's links to them become plain text.
install(FILES README.md SECURITY.md CHANGELOG.md LICENSE DESTINATION share/doc/urnic)
install(DIRECTORY docs examples DESTINATION share/doc/urnic PATTERN internals EXCLUDE)
install(CODE [=[
  set(readme "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share/doc/urnic/README.md")
  file(READ "${readme}" text)
  string(REGEX REPLACE "\\[([^]]*)\\]\\((docs/internals/|bench/|CONTRIBUTING)[^)]*\\)" "`\\1`" text "${text}")
  file(WRITE "${readme}" "${text}")
]=])

if(URNIC_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(URNIC_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
