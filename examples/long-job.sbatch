#!/bin/bash
# sbatch long-job.sbatch PROGRAM ARGUMENT...
#SBATCH --nodes=4
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append

prun --max-restarts 5 --spare-nodes 1 --hang-timeout 1800 --grace 120 "$@"
status=$?

# At a pre-emption the ranks get SIGTERM first. If the script just ended now, Slurm would count the
# job as failed and not run it again. The time is N/A unless the job is being pre-empted.
preempted=$(squeue --noheader --jobs "$SLURM_JOB_ID" --states RUNNING --Format PreemptTime)
if ((status != 0)) && [[ $preempted == *[0-9]* ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
