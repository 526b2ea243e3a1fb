# Today's stacks, which `make test-stacks` runs and `make test` leaves out.
foreach(library openmpi mpich)
  test(stacks/${library} stacks ${CMAKE_CURRENT_SOURCE_DIR}/mpi.sh ${library})
endforeach()
foreach(name benchmarks tgt valkey)
  test(stacks/${name} stacks ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()
