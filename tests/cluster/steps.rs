//! A node controls each job's processes apart from the others', and no stalled file holds it up.

use nix::sys::signal::Signal::{SIGINT, SIGKILL};

use crate::support::*;

/// Starts a process that leaves its rank's session and is orphaned, and writes its pid to the file `$1`.
const DETACH: &str = "(setsid sleep 999 >/dev/null 2>&1 & echo $! >$1.new; mv $1.new $1)";

/// Runs `test` with the options for a place of four slots: on the launcher's machine, then on another.
fn with_spawner(test: impl Fn(&str)) {
    cluster(|| {
        Library::Pmix4.build("tests/programs/spawner.c");
        write("detach", DETACH);
        for place in ["-n 1 -H head:4", "-n 1 -H n1:4"] {
            test(place);
            assert_nothing_is_left();
            ok("rm -f *.pid *.flag");
        }
    });
}

fn wait_until_gone(pid_file: &str) {
    until(&format!("test -s {pid_file} && ! kill -0 $(cat {pid_file})"));
}

fn assert_runs(pid_file: &str) {
    ok(format!("ps -o stat= -p $(cat {pid_file}) | grep -qv Z"));
}

/// A script that waits until the test makes this file.
fn wait_for(flag: &str) -> String {
    format!("until [ -e {flag} ]; do sleep 0.05; done")
}

#[test]
fn what_a_spawned_job_detached_ends_with_that_job_alone() {
    with_spawner(|place| {
        let wait = wait_for("end.flag");
        let job = Running::start(format!(
            "prun {place} sh -c 'sh detach parent.pid
             ./spawner \"sh detach long.pid; {wait}\" \"sh detach short.pid\"; {wait}'"
        ));
        until("test -s long.pid");
        wait_until_gone("short.pid");
        assert_runs("parent.pid");
        assert_runs("long.pid");
        write("end.flag", "");
        job.wait().ended(0, &[]);
    });
}

#[test]
fn what_the_first_job_detached_ends_while_a_spawned_job_runs_on() {
    with_spawner(|place| {
        let job = Running::start(format!(
            "prun {place} sh -c 'sh detach parent.pid; ./spawner \"sh detach child.pid; {}; echo done\"'",
            wait_for("end.flag")
        ));
        until("test -s child.pid");
        wait_until_gone("parent.pid");
        assert_runs("child.pid");
        write("end.flag", "");
        assert_eq!(job.wait().ended(0, &[]).stdout, "done\n");
    });
}

#[test]
fn a_killed_step_process_takes_its_own_tree_along_and_no_other() {
    with_spawner(|place| {
        // The step process, then its guard.
        for victim in ["$PPID", "$(ps -o ppid= -p $PPID)"] {
            write("killer", format!("sh detach lost.pid; kill -9 {victim}; sleep 999"));
            // The first job outlasts the TERM that this failure may bring.
            let job = Running::start(format!(
                "prun {place} --grace 999 sh -c 'trap \"\" TERM; sh detach parent.pid
                 ./spawner \". ./killer\"; {}; echo done'",
                wait_for("end.flag")
            ));
            wait_until_gone("lost.pid");
            assert_runs("parent.pid");
            write("end.flag", "");
            let ran = job.wait();
            assert!(ran.status != 0 && ran.stderr.contains("killed by SIGKILL"), "{ran}");
            assert_eq!(ran.stdout, "done\n");
            ok("rm *.pid *.flag");
        }
    });
}

#[test]
fn a_step_process_outlasts_other_signals_and_serves_the_next_job() {
    with_spawner(|place| {
        write("child", "kill -TERM $PPID; kill -STOP $PPID; echo $PPID $(umask)");
        write("parent", "for _ in $(seq 12); do ./spawner '. ./child'; done");
        let ran = ok(format!("umask 027; prun {} sh parent", place.replace(":4", ":13")));
        let mut parents = ran.sorted();
        assert!(parents.len() == 12 && parents.iter().all(|it| it.ends_with(" 0027")), "{ran}");
        parents.dedup();
        assert!(parents.len() < 12, "{ran}");
    });
}

#[test]
fn a_step_process_ends_its_tree_when_both_of_pruns_processes_are_killed() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/spawner.c");
        write("detach", DETACH);
        let job = Running::start(
            "prun -n 1 -H head:2 sh -c 'echo $PPID >worker.pid
             ./spawner \"sh detach child.pid; sleep 999\"; exec sleep 999'",
        );
        until("test -s child.pid && ! pgrep -x spawner");
        ok(format!("set -- $(cat worker.pid) {}; kill -STOP $@; kill -KILL $@", job.pid()));
        until("! ps -o stat= -p $(cat child.pid) | grep -qv Z");
        job.wait();
        ok("rm -r $TMPDIR/prun.*");
    });
}

/// Runs `test` while every access below `/run/stall` hangs. Nothing serves that FUSE mount.
fn with_stalled_mount(test: impl FnOnce()) {
    cluster(|| {
        let mut mount = Running::start(
            "bash -ec 'mkdir /run/stall; exec 9<>/dev/fuse
             mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 stall /run/stall
             echo mounted; exec sleep 999'",
        );
        mount.stdout.expect("mounted");
        write("script", "#!/run/stall/interpreter\n");
        ok("chmod +x script");
        test();
        // While the mount still stalls, so that a process that hangs in it is found.
        until("! ps -C prun,prun-step -o stat= | grep -qv Z");
        mount.signal(SIGKILL);
        mount.wait();
    });
}

/// Each stalls at another point: the search for the program, its directory, `PATH`, and `execve`.
const STALLS: [&str; 4] = [
    "-n 1 /run/stall/app",
    "-n 1 --wdir /run/stall/directory true",
    "-n 1 -x PATH=/run/stall/bin:/bin true",
    "-H head:4 --grace 0.2 -n 1 sleep 999 : -n 3 ./script",
];

/// Waits until a thread of prun, or a rank that has not executed yet, hangs in the mount.
fn wait_for_stall() {
    until("for pid in $(pgrep '^prun'); do cat /proc/$pid/task/*/wchan; done | grep -q fuse");
}

#[test]
fn a_stalled_program_or_directory_holds_up_no_time_out() {
    with_stalled_mount(|| {
        let jobs = STALLS.map(|options| Running::start(format!("prun --timeout 1 {options}")));
        for job in jobs {
            job.wait().ended(124, &[]);
        }
    });
}

#[test]
fn a_stalled_program_or_directory_holds_up_neither_ctrl_c_nor_kill() {
    with_stalled_mount(|| {
        for options in STALLS {
            for (signal, status) in [(SIGINT, 130), (SIGKILL, -9)] {
                let job = Running::start(format!("prun {options}"));
                wait_for_stall();
                job.signal(signal);
                job.wait().ended(status, &[]);
                until("! ps -C prun,prun-step -o stat= | grep -qv Z");
            }
        }
    });
}

#[test]
fn a_stalled_sensor_file_counts_as_unchanged() {
    with_stalled_mount(|| {
        sh("prun -n 1 --mca psensor_file_path /run/stall/file --mca psensor_file_timeout 1 sleep 999")
            .ended(124, &["left /run/stall/file unchanged for 1 s"]);
    });
}

#[test]
fn a_rank_that_hangs_in_exec_holds_up_no_output_of_the_others() {
    with_stalled_mount(|| {
        write("first", format!("{}; echo alive; sleep 999", wait_for("go.flag")));
        let mut job = Running::start("prun -H head:2 --grace 0 -n 1 sh first : -n 1 ./script");
        wait_for_stall();
        write("go.flag", "");
        job.stdout.expect("alive");
        job.signal(SIGINT);
        job.wait().ended(130, &[]);
    });
}
