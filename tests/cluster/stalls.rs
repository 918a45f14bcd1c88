//! FIFOs, stalled file systems and stopped workers must not keep a job from ending.

use std::thread;

use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};

use crate::support::*;

const SLEEPERS: &str = "sh -c 'echo ready; exec sleep 999'";

/// A file system that never answers. It is unmounted when this is dropped.
struct Stall(Running, &'static str);

impl Stall {
    fn at(directory: &'static str) -> Self {
        let mut server = Running::start(format!("{ROOT}/tests/stall {directory}"));
        server.stdout.expect("stalled");
        Self(server, directory)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.signal(SIGKILL);
        sh(format!("umount -l -c {WORK}/{}", self.1));
    }
}

/// Runs the scripts at the same time, since each waits for a time-out.
fn all_time_out(scripts: impl IntoIterator<Item = String>) {
    thread::scope(|scope| {
        for script in scripts {
            scope.spawn(move || {
                let ran = sh(&script);
                assert!(ran.status == 124 && ran.stderr.contains("within 1 s"), "{script}\n{ran}");
            });
        }
    });
}

/// Waits until the worker of `job` has a second thread, which it has soon after it starts.
fn wait_for_worker(job: &Running) {
    until(&format!("[ $(ps -o nlwp= --ppid {}) -gt 1 ]", job.pid()));
}

#[test]
fn a_time_out_ends_the_wait_for_any_file() {
    cluster(|| {
        let _stall = Stall::at("stall");
        ok("mkfifo unwritten unread; mkdir -p out/1/rank.0; mkfifo out/1/rank.0/stdout");
        let read = ["--hostfile", "--rankfile", "--tune"];
        let written =
            ["-outfile-pattern", "--xml-file", "--report", "--report-pid", "--report-uri"];
        let on_fifos = read.map(|it| format!("{it} unwritten")).into_iter();
        let on_fifos = on_fifos.chain(written.map(|it| format!("{it} unread")));
        let stalled = read.iter().chain(&written).map(|it| format!("{it} stall/file"));
        let directories = ["out", "stall/out"].map(|it| format!("--output-filename {it}"));
        let options = on_fifos.chain(stalled).chain(directories);
        all_time_out(options.map(|it| format!("prun -n 1 --timeout 1 {it} true")));
        all_time_out(
            [
                "prun --timeout 1 --app unwritten",
                "MPIEXEC_TIMEOUT=1 prun --app stall/file",
                "prun --rtos timeout=1 --hostfile unwritten true",
                "HOME=$PWD/stall prun --timeout 1 -n 1 true",
                "TMPDIR=$PWD/stall prun --timeout 1 -n 1 true",
                // Under this name, prun reads the program to choose a dialect.
                "ln -s $(which prun) mpirun; ./mpirun --timeout 1 -n 1 stall/program",
            ]
            .map(String::from),
        );
    });
}

#[test]
fn signals_end_the_wait_for_an_output_file() {
    cluster(|| {
        let _stall = Stall::at("stall");
        ok("mkfifo fifo");
        for file in ["fifo", "stall/file"] {
            for (signal, status) in [(SIGINT, 130), (SIGTERM, 143), (SIGKILL, -9)] {
                let job = Running::start(format!("prun -n 1 -outfile-pattern {file} touch ran"));
                wait_for_worker(&job);
                job.signal(signal);
                job.wait().ended(status, &[]);
                ok("[ ! -e ran ]");
                until("! pgrep -x prun && [ -z \"$(ls -A $TMPDIR)\" ]");
            }
        }
    });
}

#[test]
fn killing_the_launcher_leaves_nothing_even_if_the_search_for_ssh_stalls() {
    cluster(|| {
        let _stall = Stall::at("stall");
        let job =
            Running::start("prun --mca plm rsh --mca plm_rsh_agent $PWD/stall/ssh -H n1 true");
        wait_for_worker(&job);
        job.signal(SIGKILL);
        job.wait().ended(-9, &[]);
    });
}

#[test]
fn fifos_with_readers_get_all_output() {
    cluster(|| {
        // There are more ranks than regular files that stay open, and one reader opens them in reverse.
        let ran = ok("for r in $(seq 0 39); do mkfifo o.$r; done
                      paste $(seq -f o.%g 39 -1 0) >pasted &
                      prun -H head:20,n1:20 -outfile-pattern o.%r sh -c 'echo $PRUN_RANK; sleep 0.1; seq 1000'
                      wait; head -n 1 pasted; wc -w <pasted");
        let ranks = Vec::from_iter((0..40).rev().map(|rank| rank.to_string())).join("\t");
        assert_eq!(ran.stdout, format!("{ranks}\n40040\n"));

        let ran = ok("mkfifo out err xml report
                      wc -l <out & wc -c <err >silent &
                      prun -n 1 -outfile-pattern out -errfile-pattern err seq 200000; wait; cat silent
                      tail -n 1 xml & prun -n 1 --xml-file xml echo; wait
                      grep -c outcome report & prun -n 1 --report report true; wait");
        assert_eq!(ran.stdout, "200000\n0\n</mpirun>\n1\n");
    });
}

#[test]
fn a_fifo_gets_every_record_of_the_json_log() {
    cluster(|| {
        let ran = sh("mkfifo log; cat log >records &
                      prun --keep-going --mca plog_json_file log -n 1 false : \
                        -n 1 sh -c 'until [ -s records ]; do sleep 0.05; done; exit 3'
                      wait; wc -l <records");
        assert_eq!(ran.stdout, "2\n");
    });
}

#[test]
fn a_reader_that_stalls_does_not_outlast_a_time_out() {
    cluster(|| {
        ok("mkfifo out report");
        sh("exec 3<>out; prun -n 1 --timeout 1 -outfile-pattern out yes").ended(124, &[]);
        sh("exec 3<>report; head -c 64k /dev/zero >&3; prun -n 1 --timeout 1 --report report sleep 999")
            .ended(124, &["within 1 s"]);
    });
}

#[test]
fn old_output_files_are_emptied_even_if_the_job_prints_nothing() {
    cluster(|| {
        let ran = ok("for r in $(seq 0 49); do echo old >o.$r; done
                      prun -n 50 -outfile-pattern o.%r true; cat o.*");
        assert_eq!(ran.stdout, "");
    });
}

#[test]
fn a_registered_file_on_a_stalled_file_system_does_not_hold_up_the_clean_up() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        let _stall = Stall::at("stall");
        ok("mkdir -p ended/below killed/below");
        let ended = Running::start("prun -n 1 ./client cleanup $PWD/stall/file $PWD/ended");
        let killed = Running::ready("prun -n 2 ./client cleanup $PWD/stall/file $PWD/killed hang");
        killed.signal(SIGKILL);
        killed.wait();
        ended.wait().ended(0, &[]);
        ok("[ ! -e ended -a ! -e killed -a -z \"$(ls -A $TMPDIR)\" ]");
    });
}

#[test]
fn the_guard_kills_a_stopped_worker_when_the_job_should_end() {
    cluster(|| {
        let stopped = |options: &str| {
            let job = Running::ready(format!("prun -n 2 {options} {SLEEPERS}"));
            ok(format!("pkill -STOP -P {}", job.pid()));
            job
        };
        let (timed, terminated, interrupted) = (stopped("--timeout 4"), stopped(""), stopped(""));
        terminated.signal(SIGTERM);
        interrupted.signal(SIGINT);
        until(&format!("grep -q 'ShdPnd:.0*$' /proc/{}/status", interrupted.pid()));
        interrupted.signal(SIGINT);
        interrupted.wait().ended(130, &["did not respond after SIGINT"]);
        terminated.wait().ended(143, &["did not respond after SIGTERM"]);
        timed.wait().ended(124, &[]);
    });
}

#[test]
fn the_guard_leaves_a_responsive_worker_its_whole_grace() {
    cluster(|| {
        // The child says that it is ready. If it started after the signal, it would use up the grace.
        let child = "sh -c 'echo ready; echo ready; exec sleep 999'";
        let rank = format!("trap 'sleep 12; echo saved; exit' TERM; {child} & wait");
        let job = Running::ready(format!("prun -n 1 --grace 999 sh -c \"{rank}\""));
        job.signal(SIGTERM);
        assert!(job.wait().ended(143, &[]).stdout.ends_with("saved\n"));
    });
}

#[test]
fn the_guard_of_a_stopped_daemon_cleans_up_when_the_link_closes() {
    cluster(|| {
        write("agent", "#!/bin/sh\nexec ssh -n \"$@\"\n");
        ok("chmod +x agent");
        for options in ["", "--mca plm rsh", "--mca plm_rsh_agent $PWD/agent"] {
            let job = Running::ready(format!(
                "prun -H n1,n2 {options} --mca plm_base_link_timeout 4 {SLEEPERS}"
            ));
            ok("pkill -STOP -nf 'prun [-]-daemon'");
            job.wait().ended(125, &[]);
            assert_nothing_is_left();
        }
    });
}

#[test]
fn the_guard_of_a_stopped_daemon_cleans_up_under_slurm_too() {
    cluster_with(&["-n", "2", "--slurm"], || {
        let mut job = Running::ready(format!(
            "salloc --quiet -N 2 sh -c \"prun -n 2 --mca plm_base_link_timeout 4 {SLEEPERS}; echo status \\$?; until [ -e go ]; do sleep 0.1; done\""
        ));
        ok("pkill -STOP -nf 'prun [-]-daemon-call$'");
        job.stdout.expect("status 125");
        // The allocation still runs, so Slurm has not done the cleaning.
        until("! pgrep -x prun && ! pgrep -xf 'sleep 999' && [ -z \"$(ls -A $TMPDIR)\" ]");
        ok("touch go");
        job.wait();
    });
}

#[test]
fn a_dvm_keeps_no_descriptor_of_the_shell_that_started_it() {
    cluster(|| {
        ok(
            "prun-ctl dvm start -H head 7>&1 >/dev/null | cat; prun --dvm -n 1 true; prun-ctl dvm stop",
        );
    });
}
