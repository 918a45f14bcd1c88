//! Real Grid Engine, with ssh made unusable.

use crate::support::*;

/// Says which signals it gets, until it is killed.
const LISTENING: &str = "bash -c 'for s in USR1 USR2; do trap \"echo $s $(hostname) >>got\" $s; done; \
    echo ready; while :; do read -t 1 -u $PMI_FD; done'";

fn gridengine(test: impl FnOnce()) {
    cluster_with(&["-n", "3", &format!("{ROOT}/tests/with-gridengine")], || {
        ok("rm ~/.ssh/authorized_keys");
        test();
    });
}

/// Tickets go to the home directory, where the harness then looks for leftovers.
fn submit(options: &str, script: &str) {
    write("script", format!("export HOME=/run/testbed/tmp\n{script}\n"));
    ok(format!("rm -f out; qsub -S /bin/bash -V -cwd -j y -o out {options} script"));
}

/// The sorted lines that a job prints.
fn batch(options: &str, script: &str) -> Vec<String> {
    submit(options, script);
    until("[ -z \"$(qstat)\" ]");
    ok("sort out").stdout.lines().map(String::from).collect()
}

#[test]
fn a_parallel_job_uses_exactly_its_slots() {
    gridengine(|| {
        for library in [Library::OpenMpi4, Library::Mpich4] {
            library.build("examples/ring.c");
            assert_eq!(batch("-pe mpi 6", "prun ./ring"), ["ring ok: ranks=6 nodes=3"]);
        }
        // With one slot on a host, a launch must not wait for or fail on the last one's task.
        let again =
            "prun true && prun true && prun hostname; prun sh -c 'exit 3' 2>/dev/null; echo $?";
        assert_eq!(batch("-pe mpi 3", again), ["3", "n1", "n2", "n3"]);
        assert_eq!(batch("", "prun -n 2 echo serial"), ["serial", "serial"]);
    });
}

#[test]
fn ranks_get_the_jobs_variables_and_their_own_hosts() {
    gridengine(|| {
        // Grid Engine gives the daemons NSLOTS=1.
        let script = "LINES2=$'a\\nb' prun sh -c \
            'echo $HOSTNAME $NSLOTS $LINES2 $(echo $SGE_JOB_SPOOL_DIR | grep -o execd/n.)'";
        assert_eq!(
            batch("-pe mpi 3", script),
            ["n1 3 a b execd/n1", "n2 3 a b execd/n2", "n3 3 a b execd/n3"]
        );
    });
}

#[test]
fn a_job_can_be_suspended_and_qdel_warns_each_rank_once_and_leaves_nothing() {
    gridengine(|| {
        ok("qconf -mattr queue notify 0:0:5 all.q 2>&1");
        submit("-notify -pe mpi 3", &format!("trap : USR2; prun {LISTENING}"));
        until("[ $(grep -c ready out) = 3 ]");
        ok("qdel script");
        until("[ -z \"$(qstat)\" ]");
        assert_eq!(ok("sort got").stdout, "USR2 n1\nUSR2 n2\nUSR2 n3\n");
        assert_nothing_is_left();

        ok("qconf -mattr queue suspend_method SIGTSTP all.q 2>&1");
        submit("-pe mpi 3", "exec prun sh -c 'echo ready; exec sleep 999'");
        until("[ $(pgrep -cx sleep) = 3 ]");
        ok("qmod -sj script");
        until("[ $(pgrep -cx -r T sleep) = 3 ]");
        ok("qmod -usj script");
        until("[ $(pgrep -cx -r S sleep) = 3 ]");
        ok("qdel script");
    });
}

#[test]
fn a_parallel_environment_that_refuses_tasks_is_reported_with_its_reason() {
    gridengine(|| {
        ok("qconf -mattr pe control_slaves FALSE mpi 2>&1");
        let output = batch("-pe mpi 3", "prun true; echo status $?").join("\n");
        assert!(output.contains("status 125") && output.contains("control_slaves"), "{output}");
    });
}
