# When each test runs. The function test() applies these lists.

# These take longest, and start first so that no core idles at the end. The longest of each suite leads.
set(first_to_start
    interop/soft_roce/ipv4 interop/soft_roce/ipv6 interop/soft_roce/vlan
    stacks/benchmarks stacks/hostile stacks/tgt stacks/benchmarks/strict stacks/valkey stacks/valkey/strict
    stacks/valkey/hostile stacks/mpich stacks/mpich/strict stacks/openmpi mlx5/mpi/system stacks/openmpi/strict
    link/ethernet programs/perftest/ipv4 programs/rdmacm programs/stacks programs/perftest/local debug/programs
    mlx5/pyverbs link/udp survival/kills races/tools link/marks programs/xrc programs/pyverbs devfs/rdma_cm/udp
    cards/programs devfs/rdma_cm/local sim/quick programs/infiniband link/raw_qps lab/links link/networks
    subnet/tools subnet/functions subnet/managers jobs/neighbours why/gallery/host races/gallery lab/hosts jobs/patience/lab why/gallery/lab trace/files)

# Label "longer": with SOAK set, these try more variants. `make soak` runs them so.
set(labelled_longer programs/perftest/local programs/perftest/ipv4 programs/stacks cards/programs gpu/everywhere lab/fabric)

# Label "repeat": these take other people's programs, or a second kind of host, through code that other tests
# reach too. CI runs them only without sanitizers.
set(labelled_repeat
    programs/perftest/local programs/perftest/ipv4 programs/perftest/ipv6 programs/rdmacm programs/stacks programs/xrc
    programs/conda mlx5/pyverbs mlx5/perftest/ipv4 link/ethernet link/marks cards/programs fault/programs
    races/gallery why/gallery/lab why/healthy jobs/patience/lab trace/mpi gpu/everywhere)

function(schedule name)
  list(FIND first_to_start ${name} place)
  if(place GREATER_EQUAL 0)
    math(EXPR cost "1000 - ${place}")
    set_tests_properties(${name} PROPERTIES COST ${cost})
  endif()
  foreach(label longer repeat)
    if(name IN_LIST labelled_${label})
      set_property(TEST ${name} APPEND PROPERTY LABELS ${label})
    endif()
  endforeach()
endfunction()
