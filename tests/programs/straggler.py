"""A PyTorch job in which rank 1 sleeps while the others wait for it in all_reduce."""

import threading
import time

is_ready = threading.Event()


def report_start() -> None:
    """Keeps the job active during a start that may be slow."""
    while not is_ready.wait(0.1):
        print("starting", flush=True)


def load_batch(rank: int) -> None:
    if rank == 1:
        time.sleep(999)


def train() -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    dist.barrier()
    is_ready.set()
    load_batch(dist.get_rank())
    dist.all_reduce(torch.ones(1))


threading.Thread(target=report_start).start()
train()
