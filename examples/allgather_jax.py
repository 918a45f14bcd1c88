"""An all-gather in JAX: prun --personality jax -n 4 python3 allgather_jax.py"""

import jax
from jax.experimental import multihost_utils


def main() -> None:
    jax.distributed.initialize()
    total = multihost_utils.process_allgather(jax.numpy.array(jax.process_index() + 1)).sum()
    print(f"rank {jax.process_index()} of {jax.process_count()}: sum {int(total)}")


if __name__ == "__main__":
    main()
