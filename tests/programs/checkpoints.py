"""Trains with DDP for 10 steps, with a checkpoint after each.

With an argument, rank 1 of the first try stops at step 5 and waits for its fault.
"""

import hashlib
import os
import signal
import subprocess
import sys


def train() -> None:
    # Keeps the job active during a slow start. A thread could not print while torch is loaded.
    reporter = subprocess.Popen("while echo starting; do sleep 0.5; done", shell=True)
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    network = torch.nn.Linear(4, 2)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    first = 0
    if os.path.exists("checkpoint"):
        first, weights, momentum = torch.load("checkpoint")
        network.load_state_dict(weights)
        optimizer.load_state_dict(momentum)
    model = torch.nn.parallel.DistributedDataParallel(network)
    reporter.kill()
    reporter.wait()

    for step in range(first, 10):
        if len(sys.argv) > 1 and (step, rank, os.environ["PRUN_RESTART_COUNT"]) == (5, 1, "0"):
            print(f"waiting as {os.getpid()}", flush=True)
            signal.pause()
        torch.manual_seed(step * 100 + rank)
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
        if rank == 0:
            torch.save((step + 1, network.state_dict(), optimizer.state_dict()), "checkpoint.new")
            os.rename("checkpoint.new", "checkpoint")
        dist.barrier()

    if rank == 0:
        # The order of a sum's terms may differ after a restart, which changes the last bits.
        weights = [round(number, 5) for part in network.parameters() for number in part.flatten().tolist()]
        print(f"from step {first}: {hashlib.sha256(str(weights).encode()).hexdigest()}")


train()
