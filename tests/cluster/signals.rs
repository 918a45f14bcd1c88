//! Signals to the launcher.

use nix::sys::signal::Signal::*;

use crate::support::*;

/// Ranks that name each signal that they get, and carry on.
fn stubborn(place: &str, options: &str) -> Running {
    let script = "for s in INT TERM HUP USR1 USR2 ALRM XCPU; do trap \"echo got $s\" $s; done; echo ready; while :; do read -t 1 -u $PMI_FD; done";
    Running::ready(format!("prun {place} {options} bash -c '{script}'"))
}

#[test]
fn a_signal_to_end_arrives_as_itself_and_sets_the_status() {
    everywhere(|place| {
        for (signal, name) in [(SIGINT, "INT"), (SIGTERM, "TERM"), (SIGHUP, "HUP")] {
            let script = format!(
                "trap \"echo {name}; exit 0\" {name}; echo ready; while :; do read -t 1 -u $PMI_FD; done"
            );
            let job = Running::ready(format!("prun {place} --grace 999 bash -c '{script}'"));
            job.signal(signal);
            assert_eq!(
                job.wait().ended(128 + signal as i32, &[]).sorted(),
                [name, name, "ready", "ready"]
            );
        }
    });
}

#[test]
fn ranks_that_stay_are_killed_after_their_grace() {
    everywhere(|place| {
        let job = stubborn(place, "--grace 0.5");
        let start = std::time::Instant::now();
        job.signal(SIGTERM);
        let ran = job.wait().ended(143, &["ranks 0-1 on ", "did not end within 0.5 s", "--grace"]);
        assert!(start.elapsed().as_millis() >= 500);
        assert_eq!(ran.stderr.matches("prun: ").count(), 1);
    });
}

#[test]
fn an_interrupt_does_not_wait_for_a_shells_background_jobs() {
    everywhere(|place| {
        // It ignores further interrupts while it saves, and so looks like a background job itself.
        write(
            "app.py",
            "from signal import *\nimport time\ntry:\n print('ready', flush=True); time.sleep(999)\n\
             except KeyboardInterrupt:\n signal(SIGINT, SIG_IGN); signal(SIGQUIT, SIG_IGN)\n \
             time.sleep(1); print('saved')",
        );
        write(
            "wrapper",
            "trap exit INT; sleep 999 & while :; do sleep 999; done &
            env --default-signal python3 app.py & wait",
        );
        let job = Running::ready(format!("prun {place} --grace 999 sh wrapper"));
        until("[ $(pgrep -cx sleep) = 4 ]");
        job.signal(SIGINT);
        assert_eq!(job.wait().ended(130, &[]).sorted(), ["ready", "ready", "saved", "saved"]);
    });
}

#[test]
fn real_time_signals_are_passed_on_and_named() {
    everywhere(|place| {
        let script =
            "trap \"echo got\" RTMIN+3; echo ready; while :; do read -t 1 -u $PMI_FD; done";
        let mut job = Running::ready(format!("prun {place} bash -c '{script}'"));
        for sender in ["kill -s", "prun-ctl signal"] {
            ok(format!("{sender} RTMIN+3 {}", job.pid()));
            job.stdout.expect("got");
            job.stdout.expect("got");
        }
        ok("prun-ctl signal SIGRTMIN+4");
        job.wait().ended(128 + nix::libc::SIGRTMIN() + 4, &["killed by SIGRTMIN+4"]);
        sh("prun --signal RTMIN+3@60 true").ended(2, &["--signal needs a scheduler"]);
    });
}

#[test]
fn a_second_interrupt_kills_at_once() {
    everywhere(|place| {
        let mut job = stubborn(place, "--grace 999");
        job.signal(SIGINT);
        job.stdout.expect("got INT");
        // Two within 50 ms are one, delivered twice.
        std::thread::sleep(std::time::Duration::from_millis(100));
        job.signal(SIGINT);
        job.wait().ended(130, &[]);
    });
}

#[test]
fn user_signals_are_passed_on_and_end_nothing() {
    everywhere(|place| {
        let mut job = stubborn(place, "--grace 0");
        for (signal, echo) in [
            (SIGUSR1, "got USR1"),
            (SIGUSR2, "got USR2"),
            (SIGALRM, "got ALRM"),
            (SIGXCPU, "got XCPU"),
        ] {
            job.signal(signal);
            job.stdout.expect(echo);
            job.stdout.expect(echo);
        }
        job.signal(SIGTERM);
        job.wait().ended(143, &[]);
    });
}

#[test]
fn under_nohup_a_hang_up_is_ignored() {
    everywhere(|place| {
        let job = Running::ready(format!("nohup prun {place} sh -c 'echo ready; exec sleep 999'"));
        job.signal(SIGHUP);
        job.signal(SIGTERM);
        job.wait().ended(143, &[]);
    });
}

#[test]
fn a_signal_ends_a_job_whose_reader_is_stuck() {
    everywhere(|place| {
        ok("rm -f stuck; mkfifo stuck");
        let mut job = Running::start(format!(
            "prun {place} sh -c 'head -c 100000 /dev/zero; echo ready >&2; exec yes' 1<>stuck"
        ));
        job.stderr.expect("ready");
        until("grep -qs pipe_write /proc/$(pgrep -nx yes)/wchan");
        job.signal(SIGTERM);
        job.wait().ended(143, &[]);
    });
}

#[test]
fn a_signal_ends_a_launch_that_waits_for_a_host() {
    cluster(|| {
        write("agent", "#!/bin/sh\ntouch called; exec sleep 999\n");
        ok("chmod +x agent");
        let job =
            Running::start("prun -H n1 --mca plm_rsh_agent ./agent --launch-timeout 999 true");
        until("[ -e called ]");
        job.signal(SIGINT);
        job.wait().ended(130, &[]);
    });
}

#[test]
fn a_program_below_a_wrapper_gets_its_grace() {
    everywhere(|place| {
        write(
            "app",
            "trap 'sleep 1; echo saved; exit' TERM; echo ready; while :; do read -t 1 -u $PMI_FD; done",
        );
        let job =
            Running::ready(format!("prun {place} --grace 999 bash -c 'bash app; echo after'"));
        job.signal(SIGTERM);
        assert_eq!(job.wait().ended(143, &[]).sorted(), ["ready", "ready", "saved", "saved"]);
    });
}

#[test]
fn more_interrupts_only_hasten_the_end() {
    everywhere(|place| {
        ok("rm -f stuck; mkfifo stuck");
        let job = Running::start(format!("prun {place} yes 1<>stuck"));
        until("grep -qs pipe_write /proc/$(pgrep -nx yes)/wchan");
        ok(format!("while pkill -INT -g {} -r RSD; do sleep 0.2; done", job.pid()));
        job.wait().ended(130, &[]);
    });
}
