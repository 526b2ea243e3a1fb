# The stand-in for libcuda. It is a fixture, and is not installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/standin)
add_library(standin SHARED standin/devices.c standin/memory.c standin/others.c standin/streams.c)
set_target_properties(standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# These two are only for stacks.sh.
add_library(standin_runtime SHARED EXCLUDE_FROM_ALL standin/runtime.c)
target_link_libraries(standin_runtime PRIVATE standin)
target_link_options(standin_runtime PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/standin/runtime.map)
set_target_properties(standin_runtime PROPERTIES OUTPUT_NAME cudart SOVERSION 13)
add_library(standin_nvml SHARED EXCLUDE_FROM_ALL standin/nvml.c)
set_target_properties(standin_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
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
add_executable(gpu_rings rings.c ../mlx5/devx/drafts.c)
target_link_libraries(gpu_rings PRIVATE gpu_kit mlx5_kit rig)
foreach(link alone udp)
  test(gpu/rings/${link} behaviour env URNIC_MLX5DV=1 ${PROJECT_SOURCE_DIR}/tests/run_on_link.sh ${link}
       $<TARGET_FILE:gpu_rings>)
endforeach()
test(gpu/everywhere behaviour ${CMAKE_CURRENT_SOURCE_DIR}/everywhere.sh)
