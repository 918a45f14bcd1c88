//! Horovod's and DeepSpeed's own launch code, with prun behind a link named `mpirun`.
//!
//! `tests/run-callers` installs them and runs these tests. With `REAL_MPIRUN=1`, each library's own
//! launcher takes prun's place, which shows that the tests expect the right result.

use std::env;

use crate::support::*;

const RANKS_PER_HOST: usize = 3;

/// Horovod is installed without its compiled parts, so its check for them is turned off.
const HOROVODRUN: &str = "\
from horovod.runner import launch
launch.mpi_built = lambda verbose: True
if __name__ == '__main__':
    launch.run_commandline()
";

/// Builds the program, and returns the commands that set up the shell as that library's user has it.
fn set_up(library: Library) -> String {
    library.build("tests/programs/identity.c");
    let intel = peer("intel");
    let (variables, real_mpirun) = match library {
        Library::OpenMpi4 => (
            String::new(),
            "env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun.openmpi".into(),
        ),
        // Horovod 0.28 looks for the word "MPICH", which the version text of Debian's Hydra lacks.
        Library::Mpich4 => {
            ("PRUN_MCA_dialect=hydra".into(), format!("'{}/bin/mpirun'", peer("mpich5")))
        }
        _ => (format!("I_MPI_ROOT='{intel}'"), format!("'{intel}/bin/mpiexec.hydra'")),
    };
    if env::var_os("REAL_MPIRUN").is_some() {
        write("mpirun", format!("#!/bin/sh\nexec {real_mpirun} \"$@\"\n"));
        ok("chmod +x mpirun");
    } else {
        ok("ln -s $(command -v prun) mpirun");
    }
    // PyTorch leaves files in the temporary directory.
    format!("export PATH=$PWD:'{ROOT}/target/callers/bin':$PATH TMPDIR=$PWD {variables}")
}

/// Checks that the ranks filled n1 and then n2, and that each printed its `variables`.
#[track_caller]
fn assert_ranks(ran: &Ran, variables: impl Fn(usize) -> String) {
    let size = 2 * RANKS_PER_HOST;
    let expected = Vec::from_iter((0..size).map(|rank| {
        format!("{rank} of {size} on n{} {}", rank / RANKS_PER_HOST + 1, variables(rank))
    }));
    let mut lines =
        Vec::from_iter(ran.stdout.lines().filter_map(|line| Some(line.split_once("I am ")?.1)));
    lines.sort_unstable();
    assert!(ran.status == 0 && lines == expected, "wanted {expected:#?}\n{ran}");
}

/// Horovod chooses its options by the answer to `mpirun --version`. Its command must have `chosen`.
fn horovod(library: Library, options: &str, chosen: &str) {
    cluster_with(&["-n", "2"], || {
        write("horovodrun.py", HOROVODRUN);
        let ran = sh(format!(
            "{}; COLOR=blue python -u horovodrun.py --mpi --verbose --disable-cache --start-timeout 200 {options} \
             -np {} -H n1:{RANKS_PER_HOST},n2:{RANKS_PER_HOST} ./identity COLOR NCCL_SOCKET_IFNAME",
            set_up(library),
            2 * RANKS_PER_HOST,
        ));
        assert_ranks(&ran, |_| "COLOR=blue NCCL_SOCKET_IFNAME=eth0".into());
        let command = ran.stdout.lines().find(|line| line.starts_with("mpirun ")).unwrap();
        let command = Vec::from_iter(command.split_whitespace()).join(" ");
        assert!(command.contains(chosen), "{command}");
    });
}

fn deepspeed(library: Library, launcher: &str, names: &str, variables: fn(usize) -> String) {
    cluster_with(&["-n", "2"], || {
        write("hostfile", format!("n1 slots={RANKS_PER_HOST}\nn2 slots={RANKS_PER_HOST}\n"));
        write("train.py", "import os, sys\nos.execv('./identity', sys.argv)\n");
        let ran = sh(format!(
            "{}; deepspeed --hostfile hostfile --launcher {launcher} train.py {names}",
            set_up(library)
        ));
        assert_ranks(&ran, variables);
    });
}

const TORCH_NAMES: &str = "RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR";

fn torch_variables(rank: usize) -> String {
    let (local_rank, size) = (rank % RANKS_PER_HOST, 2 * RANKS_PER_HOST);
    format!("RANK={rank} LOCAL_RANK={local_rank} WORLD_SIZE={size} MASTER_ADDR=10.77.0.1")
}

#[test]
#[ignore = "run by tests/run-callers"]
fn horovod_takes_prun_for_open_mpi() {
    horovod(Library::OpenMpi4, "--ssh-port 22", "-H n1:3,n2:3 -bind-to none -map-by slot -mca pml");
}

#[test]
#[ignore = "run by tests/run-callers"]
fn horovod_takes_prun_for_mpich() {
    horovod(Library::Mpich4, "", "-ppn 3 -hosts n1,n2 -bind-to none -map-by slot -genv");
}

#[test]
#[ignore = "run by tests/run-callers"]
fn conda_horovod_takes_prun_for_intel_mpi() {
    horovod(Library::Intel, "--ssh-port 22", "-ppn 3 -hosts n1,n2 -bootstrap=ssh");
}

#[test]
#[ignore = "run by tests/run-callers"]
fn deepspeed_starts_ranks_with_its_openmpi_runner() {
    deepspeed(Library::OpenMpi4, "openmpi", "OMPI_COMM_WORLD_LOCAL_RANK UCX_TLS", |rank| {
        format!("OMPI_COMM_WORLD_LOCAL_RANK={} UCX_TLS=tcp", rank % RANKS_PER_HOST)
    });
}

#[test]
#[ignore = "run by tests/run-callers"]
fn deepspeed_starts_ranks_with_its_mpich_runner() {
    deepspeed(Library::Mpich4, "mpich", TORCH_NAMES, torch_variables);
}

#[test]
#[ignore = "run by tests/run-callers"]
fn conda_deepspeed_starts_ranks_with_its_impi_runner() {
    deepspeed(Library::Intel, "impi", TORCH_NAMES, torch_variables);
}
