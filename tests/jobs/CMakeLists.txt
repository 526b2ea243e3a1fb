add_executable(jobs_leaky leaky.c)
target_link_libraries(jobs_leaky PRIVATE ${IBVERBS})
foreach(name instances findings typing)
  test(jobs/${name} programs ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()
# It needs root, as the tests against Soft-RoCE do.
test(jobs/groups interop ${CMAKE_CURRENT_SOURCE_DIR}/groups.sh)
