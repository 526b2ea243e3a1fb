add_library(kit STATIC kit.c)
target_include_directories(kit PUBLIC ..)
target_link_libraries(kit PUBLIC ${RDMACM} ${IBVERBS} Threads::Threads)

foreach(name descriptors life growth lost_session tenant random_verbs mesh sleepers sanitizer_locks)
  add_executable(process_${name} ${name}.c)
  target_link_libraries(process_${name} PRIVATE kit)
endforeach()

# These stop or kill the agent, so each has its own.
function(process_test name title link)
  target_link_libraries(process_${name} PRIVATE check)
  test(process/${title} behaviour ${PROJECT_SOURCE_DIR}/tests/run_on_link.sh ${link} $<TARGET_FILE:process_${name}>)
endfunction()

foreach(name descriptors life)
  process_test(${name} ${name}/local alone)
  process_test(${name} ${name}/udp udp)
endforeach()
process_test(sleepers sleepers/local alone)
process_test(sleepers sleepers/udp udp-admin)
process_test(growth growth alone)
process_test(lost_session lost_session alone)
process_test(sanitizer_locks sanitizer_locks alone)

test(process/random_verbs behaviour ${CMAKE_CURRENT_SOURCE_DIR}/random_verbs.sh)
test(process/tenants programs ${CMAKE_CURRENT_SOURCE_DIR}/tenants.sh)
test(process/mesh programs ${CMAKE_CURRENT_SOURCE_DIR}/mesh.sh)
test(process/privileged interop ${CMAKE_CURRENT_SOURCE_DIR}/privileged.sh)
