# The program is build/tests/sim, so this folder needs a binary directory of another name.
add_executable(sim connect.c copies.c endings.c hosts.c machine.c main.c memory.c model.c network.c parties.c requests.c
               tags.c workload.c world.c xrc.c)
target_link_libraries(sim PRIVATE core)
# machine.c stands in for the clock, the scheduler and the wake-ups of real lanes.
target_link_options(sim PRIVATE -fno-lto
                    LINKER:--wrap=clock_gettime,--wrap=sched_getcpu,--wrap=sched_yield,--wrap=waker_wake)
# copies.c stands in for the kernel's copies between processes.
target_link_options(sim PRIVATE LINKER:--wrap=remote_open,--wrap=remote_probe,--wrap=remote_read,--wrap=remote_write)
# It has one thread, so ThreadSanitizer only slows it down.
if(URNIC_SANITIZE MATCHES thread)
  test(sim/quick unit sim 1 100)
else()
  test(sim/quick unit sim 1 2000)
endif()
