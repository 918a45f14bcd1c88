#!/bin/sh
# sbatch examples/slurm.sbatch ./app
#SBATCH --nodes=2
#SBATCH --ntasks=6
#SBATCH --time=10

# prun takes the hosts and the number of ranks from the allocation.
prun "$@"
