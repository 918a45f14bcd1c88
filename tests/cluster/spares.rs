//! Restarts on other hosts: `--spare-nodes` and `--nnodes MIN:MAX`, and real programs with checkpoints.

use crate::restarts::succeeds;
use crate::slurm::{finished, slurm_with, submit};
use crate::support::*;

/// Each rank of the first try notes the pid of its daemon, and waits. Later tries show their places.
const RANK: &str = "[ $PRUN_RESTART_COUNT = 0 ] || { echo $PRUN_RANK/$PRUN_SIZE@$(hostname); exit; }
     parent() { ps -o ppid= -p $1 | tr -d ' '; }
     parent $(parent $PPID) >daemon.$(hostname); echo $$ >rank.$PRUN_RANK; echo ready; exec sleep 600";

/// The pid of the idle daemon on n3. This is the worker: killing the guard would leave the worker alive for a moment.
const SPARE: &str = "$(ip netns pids n3 | xargs ps -o pid=,comm= -p | awk '$2 == \"prun\" && ++seen == 2 { print $1 }')";

/// Runs [`RANK`] until these many ranks wait, and then `fault`.
fn after_fault(options: &str, ranks: usize, fault: &str) -> Ran {
    write("rank", RANK);
    let mut job = Running::start(format!("prun --max-restarts 2 {options} sh rank"));
    (0..ranks).for_each(|_| job.stdout.expect("ready"));
    ok(fault);
    job.wait()
}

fn places(output: &str) -> String {
    let mut places = Vec::from_iter(output.lines().filter(|line| line.contains('@')));
    places.sort_unstable();
    places.join(" ")
}

#[test]
fn a_spare_takes_the_ranks_of_a_lost_node() {
    cluster_with(&["-n", "4"], || {
        assert_eq!(
            placed("--max-restarts 1 --spare-nodes 2 --bind-to none -H n[1-4]:2 true"),
            "n1 n1 n2 n2"
        );
        sh("prun --max-restarts 1 --spare-nodes 2 -H n1,n2 true")
            .ended(2, &["leaves no host for the job"]);
        sh("prun --spare-nodes 1 -H n1,n2 true").ended(0, &["there is no --max-restarts"]);

        let ran = after_fault(
            "--spare-nodes 1 --map-by node -H n1:2,n2:2,n3:8",
            4,
            "kill -9 $(cat daemon.n1)",
        );
        let ran = ran
            .ended(0, &["restart 1 of 2: lost the daemon on n1", "n3 replaces n1, which was lost"]);
        assert_eq!(places(&ran.stdout), "0/4@n3 1/4@n2 2/4@n3 3/4@n2");

        // The first spare is lost too.
        let ran = after_fault(
            "--spare-nodes 2 -H n[1-4]",
            2,
            &format!("kill -9 {SPARE} $(cat daemon.n2)"),
        );
        assert_eq!(places(&ran.ended(0, &["n4 replaces n2"]).stdout), "0/2@n1 1/2@n4");

        let mut job = Running::ready("prun --max-restarts 1 --spare-nodes 1 -H n[1-3] sh rank");
        ok(format!("kill -9 {SPARE}"));
        job.stderr.expect("so the job has one spare node less");
        ok("kill -9 $(cat rank.0)");
        job.wait().ended(0, &["restart 1 of 1: rank 0 on n1"]);

        after_fault("-H n1,n2", 2, "kill -9 $(cat daemon.n2)")
            .ended(125, &["no restart: no host can replace n2"]);
    });
}

#[test]
fn a_node_that_is_the_first_cause_twice_is_replaced() {
    cluster(|| {
        write("rank", "echo $PRUN_RESTART_COUNT:$PRUN_RANK@$(hostname); [ $(hostname) != n2 ]");
        let prun = "prun --mca restart_base_delay 0 --max-restarts 3 --output-ranks 1";
        let ran = succeeds(format!("{prun} --spare-nodes 1 -H n[1-3] sh rank"));
        let ran = ran.ended(0, &["n3 replaces n2, where the job failed twice in a row"]);
        assert_eq!(places(&ran.stdout), "0:1@n2 1:1@n2 2:1@n3");
        let ran =
            sh(format!("{prun} --nnodes 2:3 -H n[1-3] sh rank")).ended(0, &["goes on without n2"]);
        assert_eq!(places(&ran.stdout), "0:1@n2 1:1@n2 2:1@n3");
        // With nothing to take its place, it stays.
        assert_eq!(sh(format!("{prun} -H n[1-2] sh rank")).ended(1, &[]).stdout.lines().count(), 4);
    });
}

#[test]
fn the_node_that_has_the_odd_rank_of_two_hangs_is_replaced() {
    cluster_with(&["-n", "4"], || {
        write(
            "rank",
            "[ -e fifo.$PRUN_RESTART_COUNT ] || exit 0
             [ $(hostname) != n2 ] || exec cat fifo.0; exec sleep 600",
        );
        ok("mkfifo fifo.0 fifo.1");
        sh("prun --max-restarts 2 --hang-timeout 3 --spare-nodes 1 -H n[1-4] sh rank")
            .ended(0, &["n4 replaces n2, where the job failed twice in a row"]);
    });
}

#[test]
fn a_node_that_is_lost_between_two_tries_uses_up_no_restart() {
    cluster_with(&["-n", "4"], || {
        write("rank", RANK);
        // The first spare is lost while the job waits for the node that it replaces.
        let mut job = Running::ready(
            "prun --max-restarts 1 --mca plm_base_link_timeout 5 --spare-nodes 2 -H n[1-4] sh rank",
        );
        ok("ip link set v2 down");
        job.stderr.expect("n3 replaces n2");
        ok(format!("kill -9 {SPARE}"));
        let ran = job.wait().ended(0, &["restart 1 of 1: lost the daemon on n3", "n4 replaces n3"]);
        assert_eq!(places(&ran.stdout), "0/2@n1 1/2@n4");
    });
}

#[test]
fn a_spare_takes_over_in_rankfiles_among_programs_and_with_gpus() {
    cluster(|| {
        plant_tree("nvidia");
        write("ranks", "rank 0=n2 slot=0\nrank 1=n1 slot=0\n");
        write(
            "rank",
            "[ $PRUN_RESTART_COUNT != 2 ] || echo $PRUN_RANK@$(hostname)$1$CUDA_VISIBLE_DEVICES
             [ $(hostname) != n2 ]",
        );
        let gpus = format!("--mca pgpu_base_root {WORK}/nvidia --map-by device=gpu");
        for (job, expected) in [
            ("-H n[1-3] --rankfile ranks sh rank", "0@n3 1@n1"),
            ("-H n[1-3]:2 -n 3 sh rank a : -n 1 sh rank b", "0@n1a 1@n1a 2@n3a 3@n3b"),
            ("-H n2,n3 sh rank a : -H n1 sh rank b", "0@n3a 1@n1b"),
            (&format!("-H n[1-3]:2 {gpus} sh rank +"), "0@n1+0 1@n1+1 2@n3+0 3@n3+1"),
        ] {
            let prun = "prun --mca restart_base_delay 0 --max-restarts 2 --spare-nodes 1";
            assert_eq!(places(&succeeds(format!("{prun} {job}")).stdout), expected);
        }
    });
}

#[test]
fn with_a_range_of_nodes_the_job_goes_on_with_fewer() {
    cluster(|| {
        for size in ["", "-n 6", "-N 2"] {
            let ran = after_fault(
                &format!("--nnodes 2:4 {size} -H n[1-3]:2"),
                6,
                "kill -9 $(cat daemon.n2)",
            );
            assert_eq!(places(&ran.ended(0, &[]).stdout), "0/4@n1 1/4@n1 2/4@n3 3/4@n3");
        }
        after_fault("--nnodes 2:3 -H n[1-3]", 3, "kill -9 $(cat daemon.n2 daemon.n3)")
            .ended(125, &["no host can replace"]);
        sh("prun --nnodes 3:4 -H n1,n2 true").ended(2, &["asks for 3 hosts"]);
        sh("prun --nnodes 3 --max-restarts 1 --spare-nodes 1 -H n[1-3] true")
            .ended(2, &["only 2 besides the spares"]);
        sh("prun --nnodes 3:2 true").ended(2, &["MIN:MAX"]);
    });
}

#[test]
fn after_a_cut_the_next_try_waits_until_the_lost_node_has_ended_its_ranks() {
    cluster(|| {
        // Rank 0 fails at the cut, so the head has no need to wait for the link's time-out first.
        for fault in ["ip link set v2 down", "ip link set v2 down; kill -9 $(cat rank.0)"] {
            write(
                "check",
                "[ $PRUN_RESTART_COUNT = 0 ] || ! kill -0 $(cat rank.1) 2>/dev/null || echo overlap; exec sh rank",
            );
            write("rank", RANK);
            let job = Running::ready(
                "prun --max-restarts 1 --mca plm_base_link_timeout 3 --spare-nodes 1 -H n[1-3] sh check",
            );
            ok(fault);
            let ran = job
                .wait()
                .ended(0, &["lost the daemon on n2", "until the lost host has ended its ranks"]);
            assert_eq!(ran.sorted(), ["0/2@n1", "1/2@n3", "ready", "ready"]);
            ok("ip link set v2 up; ip neigh flush all");
            until("ssh n2 true");
        }
    });
}

#[test]
fn under_slurm_a_spare_is_used_and_a_pre_emption_is_recognised() {
    slurm_with(&["-n", "4"], || {
        write("rank", RANK);
        let set_down = "scontrol update nodename=n2 state=down reason=test";
        for (options, ranks, fault, expected) in [
            ("--spare-nodes 1", 3, "kill -9 $(cat daemon.n2)", "0/3@n1 1/3@n4 2/3@n3"),
            ("--nnodes 2:4", 4, set_down, "0/3@n1 1/3@n3 2/3@n4"),
        ] {
            submit("-N4 --no-kill", &format!("prun --max-restarts 1 {options} sh rank"));
            until(&format!("[ $(grep -c ready out) = {ranks} ]"));
            ok(format!("pgrep -f 'srun .* --no-kill' && {fault}"));
            assert_eq!(places(&finished()), expected);
        }

        // As at a pre-emption, only the step on the other nodes gets the signal. Its ranks then fail.
        write("rank", "trap 'exit 3' TERM; echo ready; sleep 600 & wait");
        let job = submit("-N2", "prun --max-restarts 3 sh rank; echo status $?");
        until("[ $(grep -c ready out) = 2 ]");
        // Slurm 22.05 delivers the signal, but may report an error because the step ends meanwhile.
        sh(format!("scancel --signal=TERM {job}.0"));
        let output = finished();
        assert!(
            output.contains("no restart: SIGTERM") && output.matches("ready").count() == 2,
            "{output}"
        );
    });
}

#[test]
fn the_example_script_is_run_again_after_a_pre_emption_but_not_after_scancel() {
    slurm_with(&["-n", "2"], || {
        ok("sed -i 's/^PartitionName=all.*/& GraceTime=600/' /etc/slurm/slurm.conf
            printf '%s\\n' PreemptType=preempt/partition_prio PreemptMode=REQUEUE \\
              'PartitionName=urgent Nodes=ALL PriorityTier=2' >>/etc/slurm/slurm.conf
            scontrol reconfigure");
        write("rank", "trap 'exit 3' TERM; echo run $SLURM_RESTART_COUNT.; sleep 600 & wait");
        ok(format!("sbatch -N2 -o out {ROOT}/examples/long-job.sbatch sh rank"));
        until("grep -F 'run .' out");
        ok("sbatch -p urgent -N2 --exclusive -o urgent --wrap 'echo done'");
        // Slurm would wait two minutes. It refuses to start a job in the second in which it was requeued.
        until("grep done urgent && scontrol update job 1 StartTime=now+2");
        until("grep -F 'run 1.' out");
        ok("scancel 1");
        let output = finished();
        assert_eq!(output.matches("run ").count(), 2, "{output}");
    });
}

/// The program must end as an undisturbed run does after a killed rank, a hung rank and a cut node.
fn reaches_the_same_result(program: &str, hang_timeout: u32) {
    let result =
        |ran: &Ran| ran.stdout.lines().rfind(|line| *line != "starting").unwrap().to_owned();
    let expected =
        result(&ok(format!("prun -H n[1-3] {program}"))).replace("from step 0", "from step 5");
    let hang = format!("--hang-timeout {hang_timeout}");
    for (options, fault, words) in [
        ("", "kill -9 PID", "rank 1 on n2 was killed by SIGKILL"),
        (&hang, "", "stack of rank 1 on n2"),
        ("--mca plm_base_link_timeout 6", "ip link set v2 down", "n4 replaces n2"),
    ] {
        ok("rm -f checkpoint checkpoint.5");
        let mut job = Running::start(format!(
            "bash -o pipefail -c 'prun --max-restarts 1 --spare-nodes 1 -H n[1-4] {options} {program} wait | tee out'"
        ));
        job.stdout.expect("waiting as");
        until("grep waiting out");
        ok(fault.replace("PID", "$(awk '/waiting/ { print $3 }' out)"));
        assert_eq!(result(&job.wait().ended(0, &["restart 1 of 1: ", words])), expected);
    }
    ok("ip link set v2 up");
}

#[test]
fn an_mpi_program_goes_on_from_its_checkpoint() {
    cluster_with(&["-n", "4"], || {
        Library::OpenMpi4.build("tests/programs/checkpoints.c");
        reaches_the_same_result("./checkpoints", 8);
    });
}

#[test]
fn ddp_reaches_the_same_weights() {
    cluster_with(&["-n", "4"], || {
        allow_more_time();
        reaches_the_same_result(
            &format!("--personality torch python3 {ROOT}/tests/programs/checkpoints.py"),
            25,
        );
    });
}
