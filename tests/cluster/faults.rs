//! Jobs that hang, and hosts, links and memory that fail.

use nix::sys::signal::Signal::SIGTERM;

use crate::support::*;

/// Each rank leaves its daemon's process id in a file that is named after its host.
const WAITING: &str = "sh -c 'echo $PPID >$(hostname); echo ready; until [ -e go ]; do sleep 0.05; done; echo done on $(hostname)'";

#[test]
fn a_time_out_says_who_waits_for_whom_and_where() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/watched.c");
        let job = "-H head:2,n1:2 -n 2 ./watched fence : -n 1 ./watched idle : sleep 999";
        let words = [
            "did not end within 4 s\n  waiting for other ranks, as in MPI_Init or MPI_Finalize: ranks 0-1 on head\n  keeping others waiting: rank 2 on n1\n",
            "and never connected: rank 3 on n1\n",
        ];
        sh(format!("MPIEXEC_TIMEOUT=4 prun {job}")).ended(124, &words);
        let stacks =
            ["stack of ranks 0-1 on head:\n", "    PMIx_Fence\n", "stack of rank 3 on n1:\n"];
        sh(format!("prun --timeout 4 --stack-traces {job}")).ended(124, &stacks);
        // With gdb alone, and through a wrapper.
        sh("mkdir bin; ln -s $(type -P gdb sh sleep prun) bin; PATH=$PWD/bin prun --timeout 2 --report-state-on-timeout --get-stack-traces -n 2 sh -c 'sleep 999; :'")
            .ended(124, &["stack of ranks 0-1 on head:\n", "nanosleep"]);
    });
}

#[test]
fn a_time_out_points_at_mixed_libraries_and_shows_where_mpi_was_called() {
    cluster(|| {
        Library::Mpich4.build("examples/ring.c");
        ok(format!("mv ring other; mpicc.openmpi -g {ROOT}/examples/ring.c -o ring"));
        let job = Running::start("prun -n 1 ./ring : -n 1 ./other");
        until("[ $(prun-ctl ps | grep -c 'waiting for ranks') = 2 ]");
        ok(
            "prun-ctl stacks | grep -A2 'rank 0' | tr -d '\\n' | grep -E 'MPI_Init +main at ring.c:[0-9]+$'",
        );
        job.signal(SIGTERM);
        job.wait();
        let barrier = "bash -c 'echo cmd=barrier_in >&$PMI_FD; sleep 999'";
        Library::Pmix4.build("tests/programs/watched.c");
        sh(format!("prun --timeout 4 -n 1 ./watched fence : -n 1 {barrier}"))
            .ended(124, &["with the same MPI"]);
    });
}

#[test]
fn a_time_out_does_not_wait_for_a_stalled_reader() {
    everywhere(|place| {
        for program in ["yes", "seq 30000"] {
            sh(format!(
                "mkfifo pipe; exec 3<>pipe; rm pipe; prun {place} --timeout 2 {program} >&3"
            ))
            .ended(124, &[]);
        }
    });
}

fn ends_when_a_link_is_cut(prun: &str) {
    let job = Running::ready(format!("{prun} --mca plm_base_link_timeout 3 -H n1,n2 {WAITING}"));
    ok("ip link set v2 down");
    job.wait().ended(125, &["lost the daemon on n2\n", "has not answered for 3 s"]);
    until("! pgrep -x prun");
    ok("ip link set v2 up; ip neigh flush all");
}

#[test]
fn a_cut_link_ends_the_job_and_the_far_side_cleans_up() {
    cluster(|| {
        for options in
            ["", "--mca plm rsh", "--mca plm_base_fanout 1 --mca plm_base_take_over_ms 999000"]
        {
            ends_when_a_link_is_cut(&format!("prun {options}"));
            until("ssh n2 true");
        }
    });
}

#[test]
fn under_slurm_a_link_may_be_cut_a_job_suspended_and_a_node_outlived() {
    cluster_with(&["-n", "2", "--slurm"], || {
        let job =
            Running::ready(format!("salloc -Q -N2 prun --mca plm_base_link_timeout 3 {WAITING}"));
        ok("scontrol suspend 1; sleep 7; scontrol resume 1; touch go");
        job.wait().ended(0, &[]);

        let job = Running::ready(format!(
            "bash -c 'rm go; \"$@\"' - salloc -Q -N2 prun --keep-going {WAITING}"
        ));
        ok("pgrep -f 'srun .* --no-kill'; kill -9 $(cat n2); touch go");
        assert!(job.wait().ended(125, &["lost the daemon on n2"]).stdout.contains("done on n1"));

        ok("rm go");
        let mut job =
            Running::ready(format!("salloc -Q -N2 prun --mca plm_base_link_timeout 3 {WAITING}"));
        ok("ip link set v2 down");
        job.stderr.expect("lost the daemon on n2");
        until("! pgrep -x prun");
        ok("ip link set v2 up");
        job.wait().ended(125, &[]);
    });
}

#[test]
fn a_job_that_is_stopped_as_a_whole_is_not_lost() {
    cluster(|| {
        let job = Running::ready(format!("prun --mca plm_base_link_timeout 3 -H n1,n2 {WAITING}"));
        ok("all=$(pgrep -x prun); kill -STOP $all; sleep 5; kill -CONT $all; touch go");
        job.wait().ended(0, &[]);
    });
}

#[test]
fn keep_going_outlives_a_node_and_tells_the_others() {
    cluster(|| {
        let mut job = Running::ready(format!(
            "prun --mca orte_abort_on_non_zero_status 0 --mca plm_base_fanout 1 -H n[1-3] {WAITING}"
        ));
        job.stdout.expect("ready");
        ok("kill -9 $(cat n1)");
        job.stderr.expect("lost the daemon on n1\n");
        ok("kill $(cat n2)");
        job.stderr.expect("the daemon on n2 was sent SIGTERM");
        ok("touch go");
        assert!(job.wait().ended(125, &[]).stdout.contains("done on n3"));

        // The fence of the first rank fails, where it would otherwise hang.
        Library::Pmix4.build("tests/programs/watched.c");
        sh("prun --keep-going -H n1,n2 -n 1 ./watched fence : sh -c 'kill -9 $PPID'")
            .ended(125, &["lost the daemon on n2", "PMIx_Fence"]);
    });
}

/// The kernel's count of its kills is a file of ours here, and there are no cgroups.
#[test]
fn a_kill_for_memory_is_told_from_others() {
    cluster(|| {
        ok("echo oom_kill 7 >vmstat; mount --bind vmstat /proc/vmstat");
        ok("mount -t tmpfs tmpfs /sys/fs/cgroup");
        let ready = "until prun-ctl ps | grep -q RANK; do sleep 0.01; done";
        sh(format!("prun -n 1 sh -c '{ready}; kill -9 $$'")).ended(137, &["killed by SIGKILL"]);
        sh(format!("prun -n 1 sh -c '{ready}; echo oom_kill 8 >vmstat; kill -9 $$'"))
            .ended(137, &["rank 0 on head ran out of memory"]);
    });
}

#[test]
fn a_report_is_written_however_the_job_ends() {
    everywhere(|place| {
        let busy = "sh -c 'x=$(head -c 50000000 /dev/zero | tr \"\\0\" x); exit 3'";
        sh(format!("prun {place} --keep-going --report-usage --report report -n 1 true : {busy}"))
            .ended(3, &["usage of ranks 0-1", "memory of rank 1 on"]);
        let report = json("cat report");
        let facts = [
            &report["version"],
            &report["outcome"]["status"],
            &report["ranks"][0]["status"],
            &report["ranks"][1]["status"],
        ];
        assert_eq!(facts, [1, 3, 0, 3]);
        assert!(
            report["ranks"][1]["usage"]["memory_bytes"].as_u64() > Some(50_000_000)
                && report["nodes"][0]["memory_bytes"].as_u64() > Some(0),
            "{report}"
        );
        assert!(report["timings"]["ready"].as_f64() < report["timings"]["end"].as_f64());

        let job = Running::ready(format!("prun {place} --report report {WAITING}"));
        job.signal(SIGTERM);
        job.wait();
        assert_eq!(json("cat report")["outcome"]["status"], 143);
        sh(format!("prun {place} --report absent/report touch ran; ls ran"))
            .ended(2, &["cannot write the report absent/report", "No such file"]);
        sh(format!("prun {place} --report /dev/full true"))
            .ended(125, &["cannot write the report /dev/full"]);
    });
}

#[test]
fn each_cap_gives_a_refusal_in_little_memory() {
    cluster(|| {
        write("nested", "--app nested");
        for (arguments, words) in [
            ("-n 16777217 true", "16777216"),
            ("-n 65536 true", "65535"),
            ("-H 'n[1-9999999999]' true", "1048576"),
            ("-H 'a[1-9999]b[1-9999]' true", "1048576"),
            ("-H 'n[1-999]:60000' --dry-run --topology pu:1 true", "16777216"),
            ("--hostfile /dev/zero true", "64 MiB"),
            ("--rankfile /dev/zero true", "64 MiB"),
            ("--tune /dev/zero true", "64 MiB"),
            ("--app /dev/zero", "64 MiB"),
            ("--app nested", "no other program or appfile"),
        ] {
            sh(format!("ulimit -v 400000; prun {arguments}")).ended(2, &[words]);
        }
    });
}

#[test]
fn a_report_waits_for_the_last_output() {
    cluster(|| {
        ok(
            "prun --report report -n 1 sh -c 'seq 30000; touch ran' | { until [ -e ran ]; do sleep 0.05; done; sleep 0.5; }",
        );
        assert_eq!(json("cat report")["outcome"]["status"], 141);
    });
}

#[test]
fn keep_going_outlives_a_failed_exec() {
    cluster(|| {
        ok("printf '#!/no/such/interpreter\\n' >bad; chmod +x bad");
        // These ranks write only after prun has reported the failure.
        let good = "-n 1 sh -c 'until [ -s errors ]; do sleep 0.02; done; echo survived'";
        for hosts in ["head:3", "n1:3"] {
            let ran =
                sh(format!("prun --keep-going -H {hosts} {good} : -n 1 ./bad : {good} 2>errors"));
            assert_eq!(ran.ended(127, &[]).stdout, "survived\nsurvived\n");
            ok("grep -q 'cannot find the interpreter' errors");
        }
    });
}
