set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/plugins)

# Linked to libibverbs, and loaded by shim/lookups.
add_library(asker SHARED asker.c)
target_link_libraries(asker PRIVATE ${IBVERBS} ${CMAKE_DL_LIBS})

foreach(name lookups paths)
  add_executable(shim_${name} ${name}.c)
  target_link_libraries(shim_${name} PRIVATE rig)
  test(shim/${name} behaviour ${PROJECT_SOURCE_DIR}/tests/run_on_link.sh alone $<TARGET_FILE:shim_${name}>)
endforeach()
add_dependencies(shim_lookups asker)

foreach(name own_libraries tools)
  test(shim/${name} behaviour ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()
