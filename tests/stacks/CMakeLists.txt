# Today's stacks, which `make test-stacks` runs and `make test` leaves out.
foreach(library openmpi mpich)
  test(stacks/${library} stacks ${CMAKE_CURRENT_SOURCE_DIR}/mpi.sh ${library})
  test(stacks/${library}/strict stacks env AS_CARD=1 ${CMAKE_CURRENT_SOURCE_DIR}/mpi.sh ${library})
endforeach()
foreach(name benchmarks tgt valkey)
  test(stacks/${name} stacks ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()
foreach(name benchmarks valkey)
  test(stacks/${name}/strict stacks env AS_CARD=1 ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()
# valkey-benchmark does not survive the stale connection that qp-number can cause.
test(stacks/valkey/hostile stacks env URNIC_HOSTILE=1,no-qp-number ${CMAKE_CURRENT_SOURCE_DIR}/valkey.sh)
test(stacks/hostile stacks env WHERE=local ${PROJECT_SOURCE_DIR}/tests/races/stacks.sh 1 1)
