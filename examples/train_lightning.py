"""Training with Lightning, written for torchrun: prun --nproc-per-node 2 train_lightning.py"""

import argparse

import lightning
import torch


class Model(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self.layer(batch).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--devices", type=int, default=2, help="on each node")
    arguments = parser.parse_args()
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        num_nodes=arguments.nodes,
        devices=arguments.devices,
        max_epochs=1,
        barebones=True,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.rand(16, 4), batch_size=2))
    total = trainer.strategy.reduce(torch.tensor(trainer.global_rank + 1), reduce_op="sum")
    print(f"rank {trainer.global_rank} of {trainer.world_size}: sum {int(total)}")


if __name__ == "__main__":
    main()
