"""An all-reduce in PyTorch, written for torchrun: prun --personality torch -n 4 python3 allreduce.py"""

import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("gloo")
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: sum {int(total)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
