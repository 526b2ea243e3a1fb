"""For torchrun: all_reduce and all_to_all with checked sums, and then a timed all_reduce.

    collectives.py nccl|gloo [COMMAND...]

With a command, rank 0 runs it after the checks, and the ranks go on reducing until that fails.
"""
import subprocess
import sys
import time

import torch
import torch.distributed as dist

backend, command = sys.argv[1], sys.argv[2:]
device = torch.device("cuda:0" if backend == "nccl" else "cpu")
if backend == "nccl":
    torch.cuda.set_device(device)
dist.init_process_group(backend)
rank, ranks = dist.get_rank(), dist.get_world_size()


def reduce_and_check(count):
    places = torch.arange(count, device=device)
    values = places + rank
    dist.all_reduce(values)
    assert torch.equal(values, ranks * places + ranks * (ranks - 1) // 2), f"all_reduce of {count}"


def exchange_and_check(count):
    places = torch.arange(count, device=device)
    sent = torch.cat([places + 1000 * rank + peer for peer in range(ranks)])
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    assert torch.equal(received, torch.cat([places + 1000 * peer + rank for peer in range(ranks)])), f"all_to_all of {count}"


for size in (1, 1000, 1 << 20):
    reduce_and_check(size)
    exchange_and_check(size)
print(f"rank {rank} of {ranks} agrees", flush=True)

if command and rank == 0:
    subprocess.run(command, check=True)
while command:
    reduce_and_check(1 << 20)

large = torch.zeros(16 << 20, device=device)
for timed in (False, True):
    began = time.monotonic()
    for _ in range(5):
        dist.all_reduce(large)
    assert large[0].item() == 0
    if timed and rank == 0:
        print(f"figure: an all_reduce of 64 MiB takes {200 * (time.monotonic() - began):.1f} ms", flush=True)
dist.destroy_process_group()
