//! Flux, against the stand-in in `tests/stand-ins`. ssh is unusable.

use nix::sys::signal::Signal::SIGKILL;

use crate::support::*;

const JOB: &str = "FLUX_JOB_ID=ƒgBk21d FLUX_TASK_RANK=0";

fn with_flux(test: impl FnOnce()) {
    cluster(|| {
        ok("rm ~/.ssh/authorized_keys");
        test();
    });
}

fn inside(command: &str) -> String {
    format!("env PATH='{ROOT}/tests/stand-ins':$PATH FLUX_URI=local:///run/flux/local-0 {command}")
}

#[test]
fn the_ring_runs_on_the_whole_instance_or_on_one_job() {
    with_flux(|| {
        for library in [Library::OpenMpi4, Library::Mpich4] {
            library.build("examples/ring.c");
            assert_eq!(ok(inside("prun ./ring")).stdout, "ring ok: ranks=6 nodes=3\n");
            let ran = ok(inside(&format!("{JOB} prun ./ring")));
            assert_eq!(ran.stdout, "ring ok: ranks=2 nodes=2\n");
        }
    });
}

#[test]
fn ranks_get_their_own_nodes_variables() {
    with_flux(|| {
        let show =
            "prun sh -c 'echo $(hostname) ${FLUX_URI##*/} $FLUX_TASK_RANK $CUDA_VISIBLE_DEVICES'";
        assert_eq!(ok(inside(&format!("{JOB} {show}"))).sorted(), ["n2 local-1", "n3 local-2"]);
        write(
            "R",
            r#"{"version": 1, "execution": {"R_lite": [{"rank": "0", "children": {"core": "0", "gpu": "0"}},
                {"rank": "2", "children": {"core": "0", "gpu": "2-3"}}], "nodelist": ["n[1,3]"]}}"#,
        );
        let ran = ok(inside(&format!("R=\"$(<R)\" CUDA_VISIBLE_DEVICES=0 {show}")));
        assert_eq!(ran.sorted(), ["n1 local-0 0", "n3 local-2 2,3"]);
    });
}

#[test]
fn nodes_on_one_host_add_up() {
    with_flux(|| {
        write(
            "R",
            r#"{"version": 1, "execution": {"R_lite": [{"rank": "0-2", "children": {"core": "0"}}], "nodelist": ["n[1,1,3]"]}}"#,
        );
        assert_eq!(ok(inside("R=\"$(<R)\" prun hostname")).sorted(), ["n1", "n1", "n3"]);
    });
}

#[test]
fn only_the_users_own_instance_is_an_allocation() {
    with_flux(|| {
        for outside in ["OWNER=400 prun", "prun --mca prm ^flux", "PATH=$PATH prun"] {
            assert_eq!(ok(inside(&format!("{outside} -n 1 hostname"))).stdout, "head\n");
        }
        // The instance may run inside another scheduler's job.
        let ran = ok(inside("LSB_JOBID=9 LSB_MCPU_HOSTS='n3 1' prun -n 1 hostname"));
        assert_eq!(ran.stdout, "n1\n");
    });
}

#[test]
fn failures_are_named_and_leave_nothing() {
    with_flux(|| {
        sh(inside("FLUX_URI=local:///absent prun true"))
            .ended(125, &["flux getattr security.owner: flux: flux_open: No such file"]);
        sh(inside("R={} prun true")).ended(125, &["flux resource R --states=up: missing field"]);
        ok("cp $(which prun) /dev/shm");
        sh(inside("/dev/shm/prun -H n2 true"))
            .ended(125, &["on n2", "error launching process", "needs prun at /dev/shm/prun"]);
        ok("rm /dev/shm/prun");
        let job = Running::ready(inside("prun -N 1 sh -c 'echo ready; exec sleep 999'"));
        job.signal(SIGKILL);
        job.wait();
    });
}
