find_library(MLX5 mlx5)
add_library(mlx5_kit OBJECT kit.c)
target_link_libraries(mlx5_kit PUBLIC rig ${MLX5})
# Entries and commands are bytes that are read as several types.
target_compile_options(mlx5_kit PUBLIC -fno-strict-aliasing)

# mlx5_test(NAME LINK...): NAME.c runs with --mlx5dv on each of these links of run_on_link.sh.
function(mlx5_test name)
  add_executable(mlx5_${name} ${name}.c)
  target_link_libraries(mlx5_${name} PRIVATE mlx5_kit rig)
  foreach(link ${ARGN})
    test(mlx5/${name}/${link} behaviour env URNIC_MLX5DV=1 ${PROJECT_SOURCE_DIR}/tests/run_on_link.sh ${link}
         $<TARGET_FILE:mlx5_${name}>)
  endforeach()
endfunction()

mlx5_test(rings alone udp infiniband hostile)
mlx5_test(devx alone udp infiniband hostile)
mlx5_test(mistakes alone)
add_executable(mlx5_pace pace.c ${PROJECT_SOURCE_DIR}/src/mlx5/pace.c)
target_link_libraries(mlx5_pace PRIVATE check)
test(mlx5/pace unit mlx5_pace)
test(mlx5/exports unit ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh $<TARGET_FILE:library> ${MLX5})
foreach(library system openmpi)
  test(mlx5/mpi/${library} stacks ${CMAKE_CURRENT_SOURCE_DIR}/mpi.sh ${library})
endforeach()
add_executable(devx_example ${PROJECT_SOURCE_DIR}/examples/devx.c)
target_link_libraries(devx_example PRIVATE ${MLX5} ${IBVERBS})
test(mlx5/example behaviour env URNIC_MLX5DV=1 ${PROJECT_SOURCE_DIR}/tests/run_on_link.sh local $<TARGET_FILE:devx_example>)
