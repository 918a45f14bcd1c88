//! Real Slurm, with ssh made unusable.

use crate::support::*;

const WHERE: &str = "sh -c 'echo $PRUN_RANK $(hostname)'";

fn slurm(hosts: &str, test: impl FnOnce()) {
    slurm_with(&["-n", hosts], test);
}

/// With these options of `testbed`.
pub fn slurm_with(options: &[&str], test: impl FnOnce()) {
    cluster_with(&[options, &["--slurm"]].concat(), || {
        ok("rm ~/.ssh/authorized_keys");
        test();
    });
}

pub fn submit(options: &str, script: &str) -> String {
    write("script", format!("#!/bin/bash\n{script}\n"));
    ok(format!("rm -f out; sbatch --parsable -o out {options} script")).stdout.trim().to_owned()
}

/// Waits for the jobs to end, and returns the output.
pub fn finished() -> String {
    until("[ -z \"$(squeue -h)\" ]");
    ok("cat out").stdout
}

/// The host of each rank, from [`WHERE`].
fn hosts(output: &str) -> String {
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines
        .iter()
        .map(|line| line.split_once(' ').filter(|(rank, _)| rank.len() == 1).expect(output).1)
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn batch(options: &str, script: &str) -> String {
    submit(options, script);
    finished()
}

fn batch_runs_the_ring(libraries: &[Library]) {
    slurm("3", || {
        for library in libraries {
            library.build("examples/ring.c");
            ok(format!("sbatch -o out '{ROOT}/examples/slurm.sbatch' ./ring"));
            assert_eq!(finished(), "ring ok: ranks=6 nodes=2\n", "{library:?}");
        }
    });
}

#[test]
fn a_batch_script_runs_the_ring() {
    batch_runs_the_ring(&[Library::OpenMpi4, Library::Mpich4]);
}

#[test]
fn a_batch_script_runs_the_ring_with_conda_libraries() {
    batch_runs_the_ring(&[Library::OpenMpi5, Library::Mpich5]);
}

#[test]
fn a_bare_prun_uses_exactly_the_allocation() {
    slurm("3", || {
        let launch = format!("prun {WHERE}");
        assert_eq!(hosts(&batch("-N1 -n3", &launch)), "n1 n1 n1");
        assert_eq!(hosts(&batch("-N2 -n5", &launch)), "n1 n1 n1 n1 n2");
        assert_eq!(hosts(&batch("-N2 -n4 -c2", &launch)), "n1 n1 n2 n2");
        let hostile = format!(
            "SLURM_MEM_PER_CPU=1 SLURM_MEM_PER_NODE=1 SLURM_EXCLUSIVE=1 SLURM_EXPORT_ENV=NONE SLURM_LABELIO=1 {launch}"
        );
        assert_eq!(hosts(&batch("-N2 -n2", &hostile)), "n1 n2");
    });
}

#[test]
fn the_launcher_may_be_outside_its_allocation_or_inside_a_step() {
    slurm("2", || {
        assert_eq!(
            hosts(&ok(format!("salloc -Q -N2 --ntasks-per-node 2 prun {WHERE}")).stdout),
            "n1 n1 n2 n2"
        );
        assert_eq!(
            hosts(&ok(format!("salloc -Q -N2 -n4 -c2 srun -Q -N1 -n1 -c2 prun {WHERE}")).stdout),
            "n1 n1 n2 n2"
        );
        assert_eq!(
            ok("echo in | salloc -Q -N2 prun -n 1 cat : -n 1 sh -c 'echo ${SLURM_PROCID-none}'")
                .sorted(),
            ["in", "none"]
        );
    });
}

#[test]
fn a_heterogeneous_job_is_one_world() {
    slurm("3", || {
        Library::Mpich4.build("examples/ring.c");
        let shape = "-N1 -n1 -w n1 : -N2 --ntasks-per-node 2 -w n[2-3]";
        assert_eq!(batch(shape, "prun ./ring"), "ring ok: ranks=5 nodes=3\n");
        assert_eq!(hosts(&ok(format!("salloc -Q {shape} prun {WHERE}")).stdout), "n1 n2 n2 n3 n3");
    });
}

#[test]
fn two_launches_run_at_once() {
    slurm("2", || {
        let meet = |mine, theirs| {
            format!(
                "prun sh -c 'touch {mine}$PRUN_RANK; until [ -e {theirs}$PRUN_RANK ]; do sleep 0.01; done; echo met'"
            )
        };
        let output =
            batch("-N2", &format!("exec 2>err; {} & {}; wait", meet("a", "b"), meet("b", "a")));
        assert_eq!(output, "met\n".repeat(4));
        assert_eq!(ok("grep -c '^prun:' err; grep -c -e --dvm err").stdout, "1\n1\n");
    });
}

#[test]
fn an_allocation_can_be_narrowed_and_not_exceeded() {
    slurm("3", || {
        let inside = "salloc -Q -w n[1-2] --ntasks-per-node 2";
        write("hosts", "n2 slots=1\nn1\n");
        assert_eq!(hosts(&ok(format!("{inside} prun -H n2 {WHERE}")).stdout), "n2 n2");
        assert_eq!(
            hosts(&ok(format!("{inside} prun --hostfile hosts {WHERE}")).stdout),
            "n2 n1 n1"
        );
        assert_eq!(hosts(&ok(format!("{inside} prun -N 1 {WHERE}")).stdout), "n1 n2");
        sh(format!("{inside} prun -H n3 true"))
            .ended(2, &["n3 is not among the hosts", "n[1-2], from SLURM_"]);
        assert_eq!(
            sh("salloc -Q -N2 -n2 prun -n 3 true").to_string(),
            "prun: error: 3 ranks do not fit in 2 slots\n  slots: n[1-2] have 1 each, from SLURM_TASKS_PER_NODE=1(x2)\n  \
             hint: use -n 2, or add --oversubscribe\nstatus 2"
        );
    });
}

#[test]
fn the_components_can_be_chosen() {
    slurm("2", || {
        assert_eq!(ok("salloc -Q -N2 prun --mca prm ^slurm -n 1 hostname").stdout, "head\n");
        sh("salloc -Q -N2 prun --mca plm ssh true").ended(125, &["no key was accepted"]);
        sh("prun --mca prm slurm true").ended(125, &["prm selects slurm"]);
        sh("SLURM_JOB_ID=99 SLURM_JOB_NODELIST=n1 SLURM_TASKS_PER_NODE=1 prun true")
            .ended(125, &["on n1", "srun: error"]);
    });
}

#[test]
fn the_launchers_node_gets_its_own_daemon_on_request() {
    slurm("2", || {
        // The batch shell's pid is passed down, and looked for among each rank's ancestors.
        let ancestry = "sh -c 'p=$$; until [ $p = 1 -o $p = $SCRIPT ]; do p=$(($(ps -o ppid= $p))); done; echo $PRUN_RANK $((p > 1))'";
        for (value, descends) in [("false", "1 0"), ("true", "0 0")] {
            let script = format!(
                "export SCRIPT=$$; prun --mca ras_base_launch_orted_on_hn {value} {ancestry}; true"
            );
            assert_eq!(hosts(&batch("-N2", &script)), descends);
        }
    });
}

/// Ranks that take a moment to save their state when they get `signal`.
fn saving(signal: &str) -> String {
    format!(
        "bash -c 'trap \"trap \\\"\\\" {signal}; sleep 0.5; echo saved >>saved; exit\" {signal}; echo ready; while :; do read -t 1 -u $PMI_FD; done'"
    )
}

#[test]
fn scancel_reaches_the_ranks_as_sigterm() {
    slurm("2", || {
        for option in ["", "--mca ras_base_launch_orted_on_hn true"] {
            let job = submit("-N2 -n4", &format!("rm -f saved; prun {option} {}", saving("TERM")));
            until("[ $(grep -c ready out) = 4 ]");
            ok(format!("scancel {job}"));
            finished();
            assert_eq!(ok("cat saved").stdout, "saved\n".repeat(4));
            assert_nothing_is_left();
        }
    });
}

#[test]
fn each_node_has_its_own_number() {
    slurm("3", || {
        submit("-N3", "prun sh -c 'echo $SLURM_NODEID $(hostname)'");
        assert_eq!(ok(format!("sort <<<'{}'", finished().trim())).stdout, "0 n1\n1 n2\n2 n3\n");
    });
}

#[test]
fn a_signal_for_the_steps_reaches_the_ranks_of_the_batch_node_too() {
    slurm("3", || {
        let job = submit("-N3 -n6", &format!("prun {}", saving("USR1")));
        until("[ $(grep -c ready out) = 6 ]");
        ok(format!("scancel --signal USR1 {job}"));
        finished();
        assert_eq!(ok("cat saved").stdout, "saved\n".repeat(6));
    });
}

#[test]
fn the_alarm_comes_before_the_time_limit_and_the_limit_as_sigterm() {
    slurm("2", || {
        allow_more_time();
        let report = "trap \"echo \\$((SECONDS >= 2)) \\$(squeue -ho %T)\" USR1";
        let job = submit(
            "-N2 -t1",
            &format!(
                "prun --signal USR1@48 {}",
                saving("TERM").replacen("trap", &format!("{report}; trap"), 1)
            ),
        );
        until("[ $(grep -c '1 RUNNING' out) = 2 ]");
        // Slurm looks at time limits twice a minute.
        ok(format!(
            "scontrol update job {job} EndTime=now+1; for i in {{1..900}}; do [ -e saved ] || sleep 0.1; done"
        ));
        assert!(finished().contains("DUE TO TIME LIMIT"));
        assert_eq!(ok("cat saved").stdout, "saved\n".repeat(2));
        sh("prun --signal USR1@60 true").ended(2, &["--signal needs a scheduler"]);
    });
}

#[test]
fn a_node_without_prun_is_named_and_told_why() {
    slurm("2", || {
        ok("mkdir /dev/shm/bin; cp $(which prun) /dev/shm/bin");
        sh("salloc -Q -N2 /dev/shm/bin/prun true").ended(
            125,
            &["on n[1-2]", "could not execute prun", "needs prun at /dev/shm/bin/prun"],
        );
        ok("rm -r /dev/shm/bin");
    });
}

#[test]
fn a_lost_daemon_or_launcher_leaves_nothing_and_no_secret_was_in_sight() {
    slurm("3", || {
        let launch =
            "salloc -Q -N3 prun sh -c 'env | grep prun:[d]aemon; echo ready; exec sleep 999'";
        let mut job = Running::ready(launch);
        job.stdout.expect("ready");
        ok(
            "! pgrep -f 'prun:[d]aemon'; kill -9 $(ip netns pids n2 | grep -Fx \"$(pgrep -x prun)\" | tail -1)",
        );
        assert_eq!(job.wait().ended(125, &["lost the daemon on n2\n"]).stdout, "ready\n".repeat(3));
        assert_nothing_is_left();

        let job = Running::ready(launch);
        ok(format!("pkill -9 -x prun -P {}", job.pid()));
        job.wait();
    });
}

#[test]
fn one_step_can_make_a_deep_tree() {
    slurm("7", || {
        Library::Mpich4.build("examples/ring.c");
        assert_eq!(
            ok("salloc -Q -N7 prun --mca plm_base_fanout 2 ./ring").stdout,
            "ring ok: ranks=7 nodes=7\n"
        );
    });
}

#[test]
fn a_sites_options_reach_srun() {
    cluster_with(&["-n", "1", "--slurm"], || {
        assert_eq!(
            ok("OMPI_MCA_plm_slurm_args=--job-name=mine salloc -Q -N1 prun squeue -hs -o %j")
                .stdout,
            "mine\n"
        );
    });
}

#[test]
fn host_lists_written_for_mpirun_keep_their_meaning() {
    cluster_with(&["-n", "2", "--slurm"], || {
        let hosts = |options: &str| {
            ok(format!("salloc -Q -N2 --ntasks-per-node=2 srun -N1 -n1 -w n1 --overlap prun {options} hostname")).sorted().join(" ")
        };
        assert_eq!([hosts("-H n1,n2 -n 2"), hosts("-H localhost -n 1")], ["n1 n2", "n1"]);
        assert_eq!([hosts("-H n2:3"), hosts("-H n2:3 --oversubscribe")], ["n2 n2", "n2 n2 n2"]);
    });
}
