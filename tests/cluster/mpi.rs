//! Real MPI libraries. Each gets every test.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::*;

fn runs_as_one_world(library: Library) {
    cluster(|| {
        library.build("examples/ring.c");
        assert_eq!(ok("prun -n 4 ./ring").stdout, "ring ok: ranks=4 nodes=1\n");
        assert_eq!(ok("prun -H n1:2,n2:2,n3:2 ./ring").stdout, "ring ok: ranks=6 nodes=3\n");
        assert_eq!(
            ok("prun -H n1,head:2,n2 --mca gds_hash_described_ranks 2 ./ring").stdout,
            "ring ok: ranks=4 nodes=3\n"
        );
        assert_eq!(
            ok("prun -H head,n1 prun -n 2 ./ring").stdout,
            "ring ok: ranks=2 nodes=1\n".repeat(2)
        );
        assert_eq!(ok("TMPDIR=/missing prun -n 2 ./ring").stdout, "ring ok: ranks=2 nodes=1\n");
    });
}

fn joins_several_programs(library: Library) {
    cluster(|| {
        library.build("tests/programs/misbehave.c");
        let ran = ok("prun -H n1:2,n2:2 -n 1 ./misbehave appnum : -n 3 ./misbehave appnum");
        assert_eq!(ran.sorted(), ["0 of 4 in 0", "1 of 4 in 1", "2 of 4 in 1", "3 of 4 in 1"]);
    });
}

fn never_fails_in_silence(library: Library) {
    everywhere(|place| {
        library.build("tests/programs/misbehave.c");
        for (arguments, status, words) in [
            ("abort 7", 7, "aborted the job with code 7"),
            ("abort 0", 1, "aborted the job with code 0"),
            ("abort 256", 1, "aborted the job with code 256"),
            ("leave 0", 1, "exited without finalizing"),
            ("leave 5", 5, "exited with status 5"),
        ] {
            sh(format!("prun {place} ./misbehave {arguments}"))
                .ended(status, &["error: rank 1 on ", words]);
        }
        sh(format!("prun {place} -n 1 ./misbehave hang : -n 1 true"))
            .ended(1, &["rank 1 on ", "other ranks wait for it"]);
        let outlive =
            "'while [ $(pgrep -cx misbehave) = 2 ]; do sleep 0.01; done; sleep 0.1; echo finished'";
        assert_eq!(
            sh(format!("prun {place} ./misbehave after 4 {outlive}")).ended(4, &[]).stdout,
            "finished\n"
        );
    });
}

fn leaves_no_shared_memory_when_killed(library: Library) {
    cluster(|| {
        library.build("tests/programs/misbehave.c");
        let job = Running::ready("prun -n 2 ./misbehave hang");
        job.signal(SIGKILL);
        job.wait();
    });
}

fn warns_if_a_wrapper_removes_the_variables(library: Library) {
    everywhere(|place| {
        library.build("tests/programs/misbehave.c");
        let mut job = Running::start(format!("prun {place} sh -c 'env -i ./misbehave hang; exit'"));
        job.stderr.expect("warning: an MPI program runs without prun's variables");
        job.signal(SIGTERM);
        assert_eq!(job.wait().stderr.matches("prun: warning").count(), 1);
        // With no server, a library cannot have its files removed.
        ok("rm -rf $TMPDIR/* /dev/shm/*");
    });
}

fn spawns_and_merges(library: Library) {
    cluster(|| {
        library.build("tests/programs/dynamic.c");
        write("hosts", "\u{feff}# for the children\r\nn3 slots=2\r\n");
        let children = |host: &str, directory: &str| {
            ["a b", "c"].map(|it| format!("child {it} on {host} in {directory} with a"))
        };
        for (options, info, expected) in [
            ("-n 2", "", children("head", WORK)),
            ("-n 2 -H n1:2,n2:2", "wdir /usr", children("n2", "/usr")),
            ("-n 2 -H n1:4,n2:4 --map-by node", "host n1", children("n1", WORK)),
            ("-n 2 -H n1:4,n2:4,n3:4", "hostfile hosts", children("n3", WORK)),
        ] {
            assert_eq!(
                ok(format!("prun {options} -x A=a ./dynamic spawn {info}")).sorted(),
                [&expected[0], &expected[1], "ok"]
            );
        }
    });
}

fn connects_and_accepts(library: Library) {
    everywhere(|place| {
        library.build("tests/programs/dynamic.c");
        assert_eq!(
            ok(format!("prun {place} -n 4 --oversubscribe ./dynamic connect")).stdout,
            "ok\n"
        );
    });
}

fn has_sessions(library: Library) {
    everywhere(|place| {
        library.build("tests/programs/dynamic.c");
        assert_eq!(
            ok(format!("prun {place} -n 4 --oversubscribe ./dynamic sessions")).stdout,
            "ok 4\n"
        );
    });
}

fn shrinks_after_a_killed_rank(library: Library) {
    everywhere(|place| {
        library.build("tests/programs/dynamic.c");
        let ran = sh(format!("prun {place} -n 4 --oversubscribe --with-ft ulfm ./dynamic shrink"));
        assert_eq!(ran.ended(137, &["rank 3 on"]).stdout, "ok\n");
    });
}

// `docs/mpi.md` says why a library lacks a test.
macro_rules! matrix {
    ($($module:ident: $library:ident => $($test:ident),*;)*) => {$(
        for_each_library!($module: $library => { runs_as_one_world, joins_several_programs, never_fails_in_silence, leaves_no_shared_memory_when_killed $(, $test)* });
    )*};
}

matrix! {
    open_mpi_4: OpenMpi4 => spawns_and_merges, connects_and_accepts, warns_if_a_wrapper_removes_the_variables;
    conda_open_mpi_4: OpenMpi4Pmix3 => spawns_and_merges, connects_and_accepts;
    conda_open_mpi_5: OpenMpi5 => spawns_and_merges, connects_and_accepts, has_sessions, shrinks_after_a_killed_rank;
    mpich_4: Mpich4 => has_sessions, warns_if_a_wrapper_removes_the_variables;
    conda_mpich_5: Mpich5 => spawns_and_merges, has_sessions;
    conda_intel: Intel => spawns_and_merges, connects_and_accepts, has_sessions;
}

#[test]
fn conda_clients_of_both_formats_share_a_job() {
    everywhere(|place| {
        Library::OpenMpi4Pmix3.build("examples/ring.c");
        ok("mv ring old");
        Library::OpenMpi4.build("examples/ring.c");
        assert!(
            ok(format!("prun {place} --mca pml ob1 --mca btl tcp,self -n 1 ./old : -n 1 ./ring"))
                .stdout
                .contains("ranks=2")
        );
    });
}

#[test]
fn a_rank_may_run_open_mpi_programs_one_after_another() {
    everywhere(|place| {
        Library::OpenMpi4.build("examples/ring.c");
        assert_eq!(
            ok(format!("prun {place} sh -c './ring && ./ring'")).stdout.matches("ranks=2").count(),
            2
        );
    });
}

#[test]
fn sixty_four_ranks_share_memory() {
    cluster(|| {
        allow_more_time();
        Library::OpenMpi4.build("examples/ring.c");
        assert_eq!(
            ok("nice -n 19 prun -n 64 --mca btl vader,self ./ring").stdout,
            "ring ok: ranks=64 nodes=1\n"
        );
    });
}

#[test]
fn a_wrapper_that_harms_no_mpi_program_gets_no_warning() {
    cluster(|| {
        Library::OpenMpi4.build("examples/ring.c");
        let unconnected =
            "python3 -c 'import ctypes, time; ctypes.CDLL(\"libmpi.so.40\"); time.sleep(0.3)'";
        for command in ["env ./ring", "env -i sleep 0.3", "ldd ./ring", unconnected] {
            ok(format!("prun -n 2 {command}"));
        }
    });
}

#[test]
fn an_openshmem_program_needs_no_personality() {
    everywhere(|place| {
        ok(format!("oshcc -Wall -Werror {ROOT}/tests/programs/shmem.c -o shmem"));
        assert_eq!(ok(format!("prun {place} ./shmem")).stdout, "ok 2\n");
        Library::OpenMpi4.build("tests/programs/hello.c");
        assert!(
            !sh(format!("prun {place} --verbose ./hello")).ended(0, &[]).stderr.contains("patcher")
        );
    });
}
