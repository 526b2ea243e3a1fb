# The stand-in for libcuda. It is a fixture, and is not installed.
add_library(standin SHARED standin/devices.c standin/memory.c standin/streams.c)
set_target_properties(standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/standin)
target_link_libraries(standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_library(gpu_kit OBJECT kit.c)
target_link_libraries(gpu_kit PUBLIC rig standin)

# gpu_test(NAME LINK...): NAME.c runs on each of these links of run_on_link.sh.
function(gpu_test name)
  add_executable(gpu_${name} ${name}.c)
  target_link_libraries(gpu_${name} PRIVATE gpu_kit rig)
  foreach(link ${ARGN})
    test(gpu/${name}/${link} behaviour ${PROJECT_SOURCE_DIR}/tests/run_on_link.sh ${link} $<TARGET_FILE:gpu_${name}>)
  endforeach()
endfunction()

gpu_test(transfers alone udp hostile)
gpu_test(driver alone)
gpu_test(hostile alone)
test(gpu/everywhere behaviour ${CMAKE_CURRENT_SOURCE_DIR}/everywhere.sh)
