add_executable(netlink_socket socket.c)
target_link_libraries(netlink_socket PRIVATE rig)
test(netlink/socket behaviour ${PROJECT_SOURCE_DIR}/tests/run_on_link.sh alone $<TARGET_FILE:netlink_socket>)

add_executable(netlink_owner owner.c)
target_link_libraries(netlink_owner PRIVATE ${IBVERBS})
test(netlink/rdma_tool programs ${CMAKE_CURRENT_SOURCE_DIR}/rdma_tool.sh)
