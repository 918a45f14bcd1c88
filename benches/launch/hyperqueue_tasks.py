"""Runs /bin/true as often as the argument says, on 2 cores. Prints the seconds that this took,
without the start of Python and of HyperQueue's server."""

import os
import sys
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client, job = cluster.client(), Job()
    quiet = {"stdout": None, "stderr": None}
    tasks = [job.program(["/bin/true"], **quiet) for _ in range(int(sys.argv[1]))]
    # The client looks for the job's end only once a second, so a last task records the time.
    job.program(["touch", "hyperqueue.done"], deps=tasks, **quiet)
    start = time.time()
    client.wait_for_jobs([client.submit(job)])
print(os.path.getmtime("hyperqueue.done") - start)
