//! Lightning, Accelerate, JAX and a new torchrun. `tests/run-callers` installs them and runs these tests.

use crate::slurm::{slurm_with, submit};
use crate::support::*;
use crate::torchrun::{assert_same_variables, hide_host_names};

/// The libraries leave files in the temporary directory.
fn set_up() -> String {
    format!(
        "export PATH='{ROOT}/target/frameworks/bin':$PATH TMPDIR=$PWD; cp '{ROOT}'/examples/*.py ."
    )
}

/// Checks that four ranks printed their number, and the result of a collective.
#[track_caller]
fn assert_four_ranks(output: &str) {
    let mut lines = Vec::from_iter(output.lines().filter(|line| line.starts_with("rank ")));
    lines.sort_unstable();
    let expected = [0, 1, 2, 3].map(|rank| format!("rank {rank} of 4: sum 10"));
    assert!(lines == expected && output.contains("status 0"), "{output}");
}

/// `arguments` must start two ranks on each of two nodes.
fn over_ssh(arguments: &str) {
    cluster(|| {
        allow_more_time();
        let ran = sh(format!("{}; prun -x TMPDIR -H n1:2,n2:2 {arguments}", set_up()));
        assert_four_ranks(&ran.to_string());
    });
}

/// With one task on each node, as job scripts for torchrun ask for.
fn under_slurm(arguments: &str) {
    slurm_with(&["-n", "2"], || {
        allow_more_time();
        let script = format!("{}; prun -x TMPDIR {arguments}; echo status $?", set_up());
        submit("-N 2 --ntasks-per-node 1 -c 4", &script);
        // `sbatch --wait` would notice the end of such a long job up to 32 s late.
        assert_four_ranks(&ok("while squeue -h | grep -q .; do sleep 0.2; done; cat out").stdout);
    });
}

const LIGHTNING: &str = "--nproc-per-node 2 train_lightning.py --nodes 2";
const ACCELERATE: &str = "--nproc-per-node 2 train_accelerate.py";
const JAX: &str = "--personality jax -N 2 --oversubscribe python allgather_jax.py";

#[test]
#[ignore = "run by tests/run-callers"]
fn lightning_finds_its_ranks_over_ssh() {
    over_ssh(LIGHTNING);
}

#[test]
#[ignore = "run by tests/run-callers"]
fn lightning_finds_its_ranks_under_slurm() {
    under_slurm(LIGHTNING);
}

#[test]
#[ignore = "run by tests/run-callers"]
fn accelerate_finds_its_ranks_over_ssh() {
    over_ssh(ACCELERATE);
}

#[test]
#[ignore = "run by tests/run-callers"]
fn accelerate_finds_its_ranks_under_slurm() {
    under_slurm(ACCELERATE);
}

#[test]
#[ignore = "run by tests/run-callers"]
fn jax_finds_its_ranks_over_ssh() {
    over_ssh(JAX);
}

#[test]
#[ignore = "run by tests/run-callers"]
fn jax_finds_its_ranks_under_slurm() {
    under_slurm(JAX);
}

#[test]
#[ignore = "run by tests/run-callers"]
fn jax_meets_again_after_a_restart() {
    cluster(|| {
        // In the first try, rank 0 dies while its server is running.
        write(
            "crash.py",
            "import os, jax, allgather_jax
if os.environ['PRUN_RESTART_COUNT'] == '0':
    jax.distributed.initialize()
    if os.environ['PRUN_RANK'] == '0':
        os._exit(3)
    os.read(os.pipe()[0], 1)
allgather_jax.main()",
        );
        let prun = "prun -x TMPDIR -H n1:2,n2:2 --personality jax --max-restarts 1 --grace 0";
        let ran = sh(format!("{}; {prun} python crash.py", set_up()));
        assert_four_ranks(&ran.ended(0, &["restart 1 of 1"]).to_string());
    });
}

#[test]
#[ignore = "run by tests/run-callers"]
fn a_new_pytorch_needs_no_host_names() {
    cluster(|| {
        hide_host_names();
        let ran = sh(format!("{}; prun -x TMPDIR -H n1,n2 {ACCELERATE}", set_up()));
        assert_four_ranks(&ran.to_string());
    });
}

#[test]
#[ignore = "run by tests/run-callers"]
fn ranks_get_the_variables_of_a_new_torchrun() {
    cluster(|| assert_same_variables(&format!("'{ROOT}/target/frameworks/bin/torchrun'")));
}
