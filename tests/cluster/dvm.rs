//! Jobs on a DVM.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM, SIGUSR1};

use crate::support::*;

fn with_dvm(hosts: &str, test: impl FnOnce()) {
    cluster(|| {
        // The pipes would never close if the DVM held on to one.
        assert_eq!(
            ok(format!("prun-ctl dvm start -H {hosts} --name warm 3>&1 | cat")).stdout,
            "warm\n"
        );
        test();
        let last = start_one(
            "prun --dvm -n 1 sh -c 'trap \"echo saved\" TERM; echo ready; sleep 999 & wait'",
        );
        ok("prun-ctl dvm stop --name warm");
        assert_eq!(last.wait().ended(143, &[]).stdout, "ready\nsaved\n");
        sh("prun --dvm true").ended(2, &["no DVM"]);
    });
}

/// Starts a job of one rank, and waits until that prints `ready`.
fn start_one(command: impl AsRef<str>) -> Running {
    let mut job = Running::start(command);
    job.stdout.expect("ready");
    job
}

fn until_waiting(count: u32) {
    until(&format!("[ $(prun-ctl dvm list | awk 'NR == 2 {{print $6}}') = {count} ]"));
}

#[test]
fn a_job_runs_as_in_a_plain_launch_with_no_new_login() {
    with_dvm("head,n1:2,n2", || {
        Library::OpenMpi4.build("examples/ring.c");
        ok("rm ~/.ssh/authorized_keys");
        assert_eq!(
            ok("prun --dvm --mca mpi_yield_when_idle 1 ./ring").stdout,
            "ring ok: ranks=4 nodes=3\n"
        );
        assert_eq!(
            ok("cd /usr; A=a prun --dvm -N 1 sh -c 'echo $(hostname) $A $PWD'").sorted(),
            ["head a /usr", "n1 a /usr", "n2 a /usr"]
        );
        assert_eq!(
            ok("seq 300000 | prun --dvm -H n2 cat | sha1sum").stdout,
            ok("seq 300000 | sha1sum").stdout
        );
        sh("prun --dvm -n 3 sleep 999 : -n 1 sh -c 'exit 7'").ended(7, &["rank 3 on n2"]);
        sh("prun --dvm absent").ended(127, &[]);
        sh("prun --dvm -n 5 true").ended(2, &["5 ranks do not fit in 4 slots", "the DVM warm"]);
        assert_eq!(ok("prun --dvm -n 9 --oversubscribe echo | wc -l").stdout, "9\n");
        for (signal, status) in [(SIGTERM, 143), (SIGKILL, -9)] {
            let job = Running::ready("prun --dvm sh -c 'setsid sleep 999 & echo ready; wait'");
            job.signal(signal);
            job.wait().ended(status, &[]);
            until("! pgrep -x sleep");
        }
        sh("prun --dvm -H n1:1 sh -c 'kill -9 $PPID'").ended(125, &["lost the daemon on n1"]);
        assert_eq!(ok("prun --dvm echo | wc -l").stdout, "4\n");
    });
}

#[test]
fn signals_that_a_waiting_job_ignores_reach_its_ranks_once_they_run() {
    with_dvm("n1:2", || {
        let job = Running::ready("prun --dvm sh -c 'echo ready; exec sleep 999'");
        job.signal(SIGUSR1);
        job.wait().ended(138, &["killed by SIGUSR1"]);
    });
}

#[test]
fn jobs_share_the_slots_and_wait_in_order() {
    with_dvm("n1:2", || {
        let holding = |name: &str| {
            let script = format!(
                "grep Cpus_allowed_list /proc/self/status >{name}; echo ready; until [ ! -e {name} ]; do sleep 0.02; done"
            );
            start_one(format!("prun --dvm -n 1 sh -c '{script}'"))
        };
        let holders = [holding("a"), holding("b")];
        let has_two_cores = ok("lscpu -p=core | sort -u | grep -cv '#'").stdout != "1\n";
        assert_eq!(sh("cmp a b").status != 0, has_two_cores);
        sh("prun --dvm --timeout 0.2 -n 1 true").ended(124, &[]);

        let large = Running::start("prun --dvm -n 2 sh -c 'echo large >>order'");
        until_waiting(1);
        let small = Running::start("prun --dvm -n 1 sh -c 'echo small >>order'");
        until_waiting(2);
        // There is no rank yet to get it.
        small.signal(SIGUSR1);
        let unwanted = Running::start("prun --dvm -n 1 touch order");
        until(&format!(
            "prun-ctl ps | grep 'job {}: waiting for slots of the DVM warm'",
            unwanted.pid()
        ));
        ok(format!("prun-ctl kill -15 {}", unwanted.pid()));
        unwanted.wait().ended(143, &[]);
        let mut holders = holders.into_iter();
        ok("rm a");
        holders.next().unwrap().wait();
        ok("prun-ctl dvm list; rm b");
        holders.chain([large, small]).for_each(|job| _ = job.wait().ended(0, &[]));
        assert_eq!(ok("cat order").stdout, "large\nlarge\nsmall\n");
    });
}

#[test]
fn a_dvm_outlives_a_node_and_is_told_from_others() {
    with_dvm("n1,n2", || {
        sh("prun-ctl dvm start --name warm").ended(2, &["running already"]);
        sh("prun-ctl dvm start -H n1 --name=warm").ended(2, &["running already"]);
        sh("prun-ctl dvm start --hostfile").ended(2, &["--hostfile needs FILE"]);
        for (arguments, refused) in [
            ("./app", "./app"),
            ("-x A=1", "-x"),
            ("-ppn 2", "-ppn"),
            ("--mca btl self", "--mca btl"),
        ] {
            sh(format!("prun-ctl dvm start -H n1 --mca plm ssh {arguments}"))
                .ended(2, &[&format!("error: {refused} is for a job")]);
        }
        sh("prun-ctl dvm start -H n9 --launch-timeout 1").ended(125, &["n9"]);
        let pid = ok("prun-ctl dvm start -H n3").stdout;
        sh("prun --dvm true").ended(2, &["several DVMs"]);
        assert_eq!(ok(format!("prun --dvm-name {} hostname", pid.trim())).stdout, "n3\n");
        ok(format!("kill -9 {pid}"));
        until("prun --dvm true");

        // The rank's parent is its step process. That has a guard, whose parent is the daemon.
        sh("prun --dvm -H n2 sh -c 'up() { ps -o ppid= $1; }; kill -9 $(up $(up $PPID)); sleep 999'").ended(125, &["n2"]);
        assert_eq!(ok("prun --dvm -N 1 hostname").stdout, "n1\n");
    });
}

#[test]
fn a_dvm_belongs_to_its_allocation() {
    cluster_with(&["-n", "2", "--slurm"], || {
        let inside = "prun-ctl dvm start >/dev/null; prun --dvm hostname; env -u SLURM_JOB_ID -u SLURM_JOBID prun --dvm true; prun-ctl dvm stop";
        assert_eq!(
            sh(format!("salloc -Q -N2 sh -c '{inside}'")).ended(0, &["no DVM"]).sorted(),
            ["n1", "n2"]
        );
    });
}

#[test]
fn a_run_time_limit_leaves_out_the_wait_for_slots() {
    with_dvm("n1", || {
        write("held", "");
        let holder =
            start_one("prun --dvm sh -c 'echo ready; while [ -e held ]; do sleep 0.02; done'");
        let patient = Running::start("prun --dvm --run-timeout 2 echo ran");
        let endless = Running::start("prun --dvm --run-timeout 0.5 sleep 999");
        until_waiting(2);
        let late = sh("prun --dvm --timeout 2.1 true")
            .ended(124, &["got no slots within 2.1 s", "queued: for "]);
        assert!(!late.stderr.contains("queued: for 0.0"), "{late}");
        ok("rm held");
        holder.wait().ended(0, &[]);
        assert_eq!(patient.wait().ended(0, &[]).stdout, "ran\n");
        endless.wait().ended(124, &["did not end within 0.5 s of its start", "queued: for "]);
        sh("prun --run-timeout 0.1 -n 1 sleep 999").ended(124, &["within 0.1 s of its start"]);
    });
}

#[test]
fn a_rank_on_the_launchers_machine_has_its_commands_input_and_host_variables() {
    with_dvm("head", || {
        let script =
            "printf 'a\\nb\\nc\\n' >list; { prun --dvm sh -c 'read x; echo $x'; cat; } <list";
        assert_eq!(ok(script).stdout, "a\nb\nc\n");
        assert_eq!(
            ok("CUDA_VISIBLE_DEVICES=3 prun --dvm printenv CUDA_VISIBLE_DEVICES").stdout,
            "3\n"
        );
        let report = ok("prun --dvm --report - --output-filename out true").stdout;
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        assert_eq!(
            (&report["ranks"][0]["status"], &report["nodes"][0]["host"]),
            (&0.into(), &"head".into())
        );
        ok("test -e out/1/rank.0/stdout");
    });
}

#[test]
fn jobs_share_memory_and_wait_for_it() {
    with_dvm("n1:4", || {
        let most = "--memory-per-rank $(awk '/MemTotal/ { print int($2 * 0.6) }' /proc/meminfo)k";
        sh(format!("prun --dvm {most} -n 2 true"))
            .ended(2, &["do not fit in the hosts' memory, which holds 1"]);
        assert_eq!(ok(format!("prun {most} -H n1:2,n2:2 -n 2 hostname")).sorted(), ["n1", "n2"]);
        let first = start_one(format!("prun --dvm {most} -n 1 sh -c 'echo ready; exec sleep 999'"));
        let second = Running::start(format!("prun --dvm {most} -n 1 true"));
        until_waiting(1);
        first.signal(SIGTERM);
        first.wait().ended(143, &[]);
        second.wait().ended(0, &[]);
    });
}

#[test]
fn a_job_ends_when_its_dvm_is_killed_or_stopped() {
    cluster(|| {
        let worker = |pid: &str| format!("$(pgrep -P {})", pid.trim());
        let pid = ok("prun-ctl dvm start -H n1").stdout;
        let job = start_one("prun --dvm sh -c 'echo ready; exec sleep 999'");
        ok(format!("kill -STOP {}", worker(&pid)));
        job.signal(SIGTERM);
        job.wait().ended(143, &["lost the DVM: it has not answered"]);
        ok(format!("kill -CONT {}", worker(&pid)));

        let job =
            start_one("prun --dvm sh -c 'trap \"echo saved\" TERM; echo ready; sleep 999 & wait'");
        ok(format!("kill {pid}"));
        assert_eq!(job.wait().ended(143, &[]).stdout, "ready\nsaved\n");
        until(&format!("! readlink /proc/{}/exe", pid.trim()));

        let pid = ok("prun-ctl dvm start -H n1").stdout;
        sh("mkfifo o.0; prun --dvm --launch-timeout 1 -outfile-pattern o.%r true")
            .ended(2, &["the output files within 1 s"]);
        let job = start_one("prun --dvm --report report sh -c 'echo ready; exec sleep 999'");
        ok(format!("kill -9 {pid}"));
        job.wait().ended(125, &["lost the DVM"]);
        ok("grep -q '\"status\": 125' report");
    });
}

#[test]
fn jobs_get_different_gpus_and_spawn_onto_free_slots() {
    with_dvm("n1:2,n2:2", || {
        plant_tree("nvidia");
        let prun =
            format!("prun --dvm --mca pgpu_base_root {WORK}/nvidia -H n1 -n 1 --gpus-per-rank");
        let holder = start_one(format!("{prun} 2 sh -c 'echo ready; exec sleep 999'"));
        assert_eq!(ok(format!("{prun} 1 printenv CUDA_VISIBLE_DEVICES")).stdout, "2\n");
        let waiter = Running::start(format!("{prun} 2 printenv CUDA_VISIBLE_DEVICES"));
        until_waiting(1);
        holder.signal(SIGTERM);
        holder.wait().ended(143, &[]);
        assert_eq!(waiter.wait().ended(0, &[]).stdout, "0,1\n");

        Library::Pmix4.build("tests/programs/spawner.c");
        write(
            "child",
            "hostname; touch up.$$; until [ $(ls up.* | wc -l) = 3 ]; do sleep 0.02; done",
        );
        let ran = ok("prun --dvm -n 1 sh -c './spawner \"sh child\" \"sh child\" \"sh child\"'");
        assert_eq!(ran.sorted(), ["n1", "n2", "n2"]);
    });
}
