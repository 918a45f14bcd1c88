"""Training with Accelerate, written for torchrun: prun --nproc-per-node 2 train_accelerate.py"""

import torch
from accelerate import Accelerator


def main() -> None:
    accelerator = Accelerator(cpu=True)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = torch.utils.data.DataLoader(torch.rand(16, 4), batch_size=2)
    model, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    for batch in batches:
        optimizer.zero_grad()
        accelerator.backward(model(batch).square().mean())
        optimizer.step()
    total = accelerator.reduce(torch.tensor(accelerator.process_index + 1), "sum")
    print(f"rank {accelerator.process_index} of {accelerator.num_processes}: sum {int(total)}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
