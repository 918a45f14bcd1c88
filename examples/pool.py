"""Sums squares on workers that mpi4py spawns, one for each free slot.

prun -n 1 -H n1:2,n2:2 python3 examples/pool.py
"""

from mpi4py.futures import MPIPoolExecutor


def square(number: int) -> int:
    return number * number


if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        print(sum(pool.map(square, range(100))))
