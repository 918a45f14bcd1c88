//! Programs that others wrote.

use crate::support::*;

#[test]
fn hpcc_succeeds_on_two_hosts() {
    cluster(|| {
        ok("sed 's/^1000  *Ns/200 Ns/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt");
        ok("prun -H n1:2,n2:2 --mca mpi_yield_when_idle 1 hpcc; grep -x Success=1 hpccoutf.txt");
    });
}

#[test]
fn conda_intels_benchmark_runs() {
    everywhere(|place| {
        let ran = ok(format!(
            "prun {place} --prefix {} IMB-MPI1 -msglog 2 -iter 10 PingPong Allreduce",
            peer("intel")
        ));
        assert!(
            ran.stdout.contains("#processes = 2")
                && ran.stdout.contains("All processes entering MPI_Finalize"),
            "{ran}"
        );
    });
}

#[test]
fn mpi4pys_pool_spawns_its_workers() {
    cluster(|| {
        for place in ["", "-H n1:2,n2:2"] {
            assert_eq!(
                ok(format!("prun {place} -n 1 python3 {ROOT}/examples/pool.py")).stdout,
                "328350\n"
            );
        }
    });
}

#[test]
fn an_openshmem_program_runs() {
    everywhere(|place| {
        ok(format!("oshcc -Wall -Werror {ROOT}/tests/programs/shmem.c -o shmem"));
        assert_eq!(ok(format!("prun {place} --personality oshmem ./shmem")).stdout, "ok 2\n");
    });
}
