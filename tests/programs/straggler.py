"""A PyTorch job in which rank 1 sleeps while the others wait for it in all_reduce."""

import subprocess
import time


def load_batch(rank: int) -> None:
    if rank == 1:
        time.sleep(999)


def train() -> None:
    # Keeps the job active during a slow start. A thread could not print while torch is loaded.
    reporter = subprocess.Popen("while echo starting; do sleep 0.5; done", shell=True)
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    dist.barrier()
    reporter.kill()
    reporter.wait()
    load_batch(dist.get_rank())
    dist.all_reduce(torch.ones(1))


train()
