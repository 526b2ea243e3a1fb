# The program is build/tests/sim, so this folder needs a binary directory of another name.
add_executable(sim backings.c connect.c copies.c dc.c endings.c fates.c faults.c flows.c holds.c hosts.c incast.c kernel.c
               layouts.c machine.c main.c memory.c model.c network.c orders.c parties.c requests.c sides.c
               gpus.c pauses.c sleepers.c subnet.c tags.c
               threads.c workload.c world.c xrc.c)
target_link_libraries(sim PRIVATE core)
# machine.c stands in for the clock, the scheduler and the wake-ups of real lanes.
target_link_options(sim PRIVATE LINKER:--wrap=clock_gettime,--wrap=sched_getcpu,--wrap=waker_wake)
# sleepers.c lets the other process run between a claim and its ring.
target_link_options(sim PRIVATE LINKER:--wrap=far_bell_ring)
# subnet.c carries the subnet link's datagrams.
target_link_options(sim PRIVATE LINKER:--wrap=udp_reserve_bytes)
# kernel.c stands in for these, and for memory/remote_host.c and memory/share/life.c.
target_link_options(sim PRIVATE LINKER:--wrap=sys_sleep,--wrap=sys_spin_while,--wrap=sys_random,--wrap=lock_wait)
# The two builds try different seeds, and `make soak` tries many more.
if(URNIC_SANITIZE)
  test(sim/quick unit sim 1001 1000)
else()
  test(sim/quick unit sim 1 1000)
endif()
