"""Prints without flushing, then dies: "early" before MPI_Init, or "abort" after it."""

import signal
import sys

print("line before MPI_Init")
if sys.argv[1] == "early":
    signal.raise_signal(signal.SIGKILL)

from mpi4py import MPI  # noqa: E402

print("line after MPI_Init")
MPI.COMM_WORLD.Abort(3)
