//! `--max-restarts` on the same hosts: what a try gets, and when there is no next one.

use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM, SIGUSR1};
use serde_json::json as value;

use crate::support::*;
use crate::terminal::Terminal;

const PRUN: &str = "prun --mca restart_base_delay 0";

/// Unlike [`ok`], it allows messages.
#[track_caller]
pub fn succeeds(script: impl AsRef<str>) -> Ran {
    sh(script).ended(0, &[])
}

#[test]
fn a_failed_job_starts_again_until_no_restart_is_left() {
    everywhere(|place| {
        let script = "sh -c 'echo $PRUN_RESTART_COUNT; [ $PRUN_RANK = 0 ] || exit $((2 - PRUN_RESTART_COUNT))'";
        let ran = succeeds(format!("{PRUN} --max-restarts 5 --output-ranks 1 {place} {script}"));
        let host = if place.contains("n2") { "n2" } else { "head" };
        let message = |number, status| {
            format!("prun: restart {number} of 5: rank 1 on {host} exited with status {status}\n")
        };
        assert_eq!((&*ran.stdout, ran.stderr), ("0\n1\n2\n", message(1, 2) + &message(2, 1)));

        sh(format!("{PRUN} --max-restarts 2 {place} sh -c 'exit $((7 + PRUN_RESTART_COUNT))'"))
            .ended(
                9,
                &["restart 2 of 2", "exited with status 9", "--max-restarts 2 has been reached"],
            );
        assert_eq!(ok(format!("prun {place} printenv PRUN_RESTART_COUNT")).stdout, "0\n0\n");
    });
}

#[test]
fn nothing_of_the_last_try_is_left() {
    everywhere(|place| {
        write(
            "rank",
            "if [ $PRUN_RESTART_COUNT = 1 ]; then ! pgrep -x sleep && [ ! -e $PRUN_SESSION_DIR/mark ]; exit; fi
             touch $PRUN_SESSION_DIR/mark
             setsid sh -c \"trap '' TERM; touch up.$PRUN_RANK; exec sleep 600\" &
             until [ -e up.0 ] && [ -e up.1 ]; do :; done; exit 1",
        );
        succeeds(format!("rm -f up.*; {PRUN} --max-restarts 1 {place} sh rank"));
    });
}

#[test]
fn files_keep_every_try_and_an_input_file_is_read_again() {
    everywhere(|place| {
        write("rank", "[ $PRUN_RANK = 1 ] || { cksum; exit $((PRUN_RESTART_COUNT == 0)); }");
        let sum = ok("seq 200000 >input; tail -n +2 input | cksum").stdout;
        succeeds(format!(
            "{{ read -r first; {PRUN} --max-restarts 1 --output-filename out {place} sh rank; }} <input"
        ));
        assert_eq!(ok("cat out/1/rank.0/stdout").stdout, sum.repeat(2));

        // The first try fails in the middle of the file.
        let early =
            "sh -c '[ $PRUN_RANK = 1 ] || { [ $PRUN_RESTART_COUNT = 1 ] || exit 1; cksum; }'";
        let ran = succeeds(format!("{PRUN} --max-restarts 1 {place} {early} <input"));
        assert_eq!(ran.stdout, ok("cksum <input").stdout);
    });
}

#[test]
fn what_comes_through_a_pipe_between_two_tries_reaches_the_next() {
    cluster(|| {
        let writer = "until grep -q waiting errors; do sleep 0.01; done; echo text";
        let prun = "prun --mca restart_base_delay 1 --max-restarts 2 -H n1";
        let ran = succeeds(format!(
            "touch errors; ({writer}) | {prun} sh -c '[ $PRUN_RESTART_COUNT = 2 ] && cat' 2>errors"
        ));
        assert_eq!(ran.stdout, "text\n");
    });
}

#[test]
fn each_try_has_its_own_run_time_but_the_timeout_is_for_all() {
    cluster(|| {
        let sleeps_once = "sh -c '[ $PRUN_RESTART_COUNT = 1 ] || sleep 600'";
        sh(format!("{PRUN} --max-restarts 1 --run-timeout 4 -n 1 {sleeps_once}"))
            .ended(0, &["restart 1 of 1: the job did not end within 4 s of its start"]);
        let ran = sh(format!("{PRUN} --max-restarts 1 --timeout 1 -n 1 {sleeps_once}"));
        assert!(!ran.ended(124, &[]).stderr.contains("restart"));
        // The first restart comes at once, so the limit runs out in the pause before the second.
        sh("prun --max-restarts 1000 --mca restart_base_delay 600 --timeout 4 -n 1 false")
            .ended(124, &["restart 1 of 1000"]);
    });
}

#[test]
fn tries_that_fail_at_once_are_spaced_out() {
    cluster(|| {
        let ran = sh("prun --max-restarts 3 --report report -n 1 false").ended(1, &[]);
        let waits =
            Vec::from_iter(ran.stderr.lines().filter_map(|it| it.strip_prefix("  waiting: ")));
        let because = "because the last tries each failed within 10 s";
        assert_eq!(waits, [format!("0.5 s, {because}"), format!("1.0 s, {because}")]);
        let tries = &json("cat report")["tries"];
        assert!(tries[3]["start"].as_f64().unwrap() - tries[2]["end"].as_f64().unwrap() >= 1.0);

        let mut job =
            Running::start("prun --mca restart_base_delay 600 --max-restarts 3 -n 1 false");
        job.stderr.expect("waiting: 600.0 s");
        until("prun-ctl ps | grep restarting");
        job.signal(SIGINT);
        job.wait().ended(130, &[]);

        let mut job =
            Running::start("prun --mca restart_base_delay 600 --max-restarts 3 -H n1,head false");
        job.stderr.expect("waiting: 600.0 s");
        job.signal(SIGKILL);
        job.wait();
    });
}

#[test]
fn the_timeout_ends_a_job_that_cannot_restart_because_nobody_reads_its_output() {
    cluster(|| {
        sh("mkfifo fifo; exec 3<>fifo; prun --max-restarts 1 --run-timeout 0.5 --timeout 3 -n 1 yes >fifo")
            .ended(124, &[]);
    });
}

#[test]
fn the_keyboard_works_in_each_try_and_between_them() {
    everywhere(|place| {
        write(
            "rank",
            "[ $PRUN_RANK = 0 ] || exit 0; echo try $PRUN_RESTART_COUNT; read n; exit $n",
        );
        let mut terminal = Terminal::open();
        let prun = "prun --mca restart_base_delay 600 --max-restarts 3";
        terminal.press(&format!("{prun} {place} sh rank\n"), "try 0");
        terminal.press("3\n", "try 1");
        terminal.press("\x1a", "Stopped");
        terminal.press("", "> ");
        terminal.press("fg\n", "prun");
        terminal.press("4\n", "status 4");
        terminal.press("", "waiting");
        terminal.press("\x1a", "Stopped");
        terminal.press("", "> ");
        terminal.press("fg\n", "prun");
        until("prun-ctl ps | grep restarting");
        terminal.press("\x03", "> ");
        terminal.press("echo status $?\n", "status 130");
    });
}

#[test]
fn there_is_no_restart_after_a_signal_a_listed_status_or_a_mistake() {
    everywhere(|place| {
        let prun = format!("{PRUN} --max-restarts 3 {place}");
        let ends = |ran: Ran, status, words: &[&str]| {
            assert!(!ran.ended(status, words).stderr.contains("restart 1"));
        };
        let waiting = "sh -c 'echo $$ >pid.$PRUN_RANK; echo ready; exec sleep 600'";
        for (signal, status) in [(SIGTERM, 143), (SIGINT, 130), (SIGUSR1, 138)] {
            let job = Running::ready(format!("{prun} {waiting}"));
            job.signal(signal);
            ends(job.wait(), status, &[]);
        }
        let job = Running::ready(format!("{prun} {waiting}"));
        ok("kill $(cat pid.1)");
        ends(job.wait(), 143, &["no restart: SIGTERM comes from a user or from the scheduler"]);

        ends(
            sh(format!("{prun} --no-restart-on 2,64-70 sh -c 'exit 65'")),
            65,
            &["lists the status 65"],
        );
        ends(sh(format!("{prun} ./missing")), 127, &[]);
        ends(sh(format!("set -o pipefail; {prun} yes | head -n 1")), 141, &[]);
    });
}

#[test]
fn sensors_aborts_and_a_killed_parent_cause_restarts() {
    everywhere(|place| {
        let restarts = |options: &str, fault: &str, words: &str| {
            write("rank", format!("[ $PRUN_RESTART_COUNT = 1 ] || {fault}"));
            sh(format!("{PRUN} --max-restarts 1 {options} {place} sh rank"))
                .ended(0, &["restart 1 of 1: ", words]);
        };
        restarts("--mca psensor_heartbeat_timeout 4", "sleep 600", "gave no sign of life");
        restarts("", "kill -9 $PPID", "SIGKILL");
        restarts("--keep-going", "exit $PRUN_RANK", "exited with status 1");
    });
}

/// The first try aborts, the second crashes, and the third succeeds.
fn mpi_starts_afresh(library: Library) {
    cluster(|| {
        library.build("tests/programs/misbehave.c");
        write(
            "rank",
            "case $PRUN_RESTART_COUNT in
               0) exec ./misbehave abort 7;;
               1) echo $$ >pid.$PRUN_RANK; exec ./misbehave hang;;
               2) ls /dev/shm; touch listed.$PRUN_RANK
                  until [ $(ls listed.* | wc -l) = 3 ]; do sleep 0.01; done; exec ./misbehave appnum;;
             esac",
        );
        let mut job = Running::start(format!("{PRUN} --max-restarts 2 -H head:2,n1 sh rank"));
        (0..3).for_each(|_| job.stdout.expect("ready"));
        ok("kill -SEGV $(cat pid.1)");
        let ran = job.wait().ended(0, &["1 of 2: rank 2 on n1 ", "2 of 2: rank 1 on head "]);
        let lines = ran.stdout.lines().filter(|line| *line != "ready");
        assert_eq!(Vec::from_iter(lines.map(|line| &line[1..])), [" of 3 in 0"; 3], "{ran}");
    });
}

for_each_library!(open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5, mpich_4: Mpich4 => { mpi_starts_afresh });

#[test]
fn each_try_can_spawn_even_on_a_spare() {
    cluster(|| {
        Library::OpenMpi4.build("tests/programs/dynamic.c");
        write("rank", "./dynamic spawn && [ $(hostname) != n1 ]");
        let ran = succeeds(format!(
            "{PRUN} --max-restarts 2 --spare-nodes 1 -H n1:4,n2:4 -x A=a -n 1 sh rank"
        ));
        let children = |host| ran.stdout.matches(&format!(" on {host} in ")).count();
        assert_eq!((children("n1"), children("n2")), (4, 2), "{ran}");
    });
}

#[test]
fn the_report_lists_the_tries() {
    cluster(|| {
        let script = "sh -c '[ $PRUN_RANK$PRUN_RESTART_COUNT != 10 ] || kill -SEGV $$'";
        let report = json(format!("{PRUN} --max-restarts 2 --report - -H n1,n2 {script} 2>errors"));
        let [first, second] = &report["tries"].as_array().unwrap()[..] else { panic!("{report}") };
        let message = "rank 1 on n2 was killed by SIGSEGV";
        assert_eq!(
            first["cause"],
            value!({ "message": message, "rank": 1, "host": "n2", "exception": null })
        );
        assert_eq!((&first["status"], &first["hosts"]), (&value!(139), &value!(["n1", "n2"])));
        assert_eq!((&second["status"], &second["cause"]), (&value!(0), &value!(null)));
        assert_eq!(report["outcome"], value!({ "status": 0, "messages": [] }));
    });
}

/// Rank 1 raises first, but takes longer to exit than rank 0, which only notices that.
#[test]
fn the_message_has_the_first_python_exception() {
    cluster(|| {
        write(
            "train.py",
            r#"
import os, time
from torch.distributed.elastic.multiprocessing.errors import record

@record
def main():
    if os.environ["RANK"] == "1":
        raise ValueError("bad batch")
    while not os.path.exists("raised"):
        time.sleep(0.01)
    raise RuntimeError("lost a peer")

try:
    os.environ["PRUN_RESTART_COUNT"] == "0" and main()
except ValueError:
    time.sleep(0.1)
    open("raised", "w")
    time.sleep(600)
"#,
        );
        let prun = "prun --personality torch -H n1,n2";
        let exception = "  first exception, in rank 1 on n2: ValueError: bad batch (train.py:8)\n";
        sh(format!("{prun} --max-restarts 1 python3 train.py"))
            .ended(0, &["restart 1 of 1: rank 0 on n1 exited", exception]);
        sh(format!("rm raised; {prun} python3 train.py")).ended(1, &[exception]);
    });
}

#[test]
fn a_job_restarts_on_a_dvm_and_inside_a_task() {
    cluster(|| {
        write("rank", "echo $PRUN_RESTART_COUNT $(cat); exit $((PRUN_RESTART_COUNT == 0))");
        let launch = "--max-restarts 1 -n 1 sh rank <input";
        ok("echo text >input; prun-ctl dvm start -H head,n1");
        assert_eq!(succeeds(format!("prun --dvm {launch}")).stdout, "0 text\n1 text\n");
        ok("prun-ctl dvm stop");
        assert_eq!(
            succeeds(format!("echo 'prun {launch}' | prun -H n1 --tasks -")).stdout,
            "0 text\n1 text\n"
        );
        sh("prun --max-restarts 1 --array 1-2 true").ended(2, &["--retries"]);
    });
}

#[test]
fn a_thousand_restarts_leave_descriptors_and_memory_flat() {
    cluster(|| {
        allow_more_time();
        // The parent of a rank is a step process. Above that are its guard, and then the daemon.
        write(
            "rank",
            "[ $PRUN_RANK = 0 ] || exit 0
             case $PRUN_RESTART_COUNT in 200|1000)
               parent() { ps -o ppid= -p $1 | tr -d ' '; }
               for pid in $PPID $(parent $(parent $PPID)) $(pgrep -P $(cat pid)); do
                 echo $(ls /proc/$pid/fd | wc -l) $(awk '/RssAnon/ { print $2 }' /proc/$pid/status)
               done
             esac
             [ $PRUN_RESTART_COUNT = 1000 ]",
        );
        let ran =
            succeeds(format!("{PRUN} --max-restarts 1000 --report-pid pid -H n1,head sh rank"));
        let numbers =
            Vec::from_iter(ran.stdout.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
        assert_eq!(numbers.len(), 12, "{}", ran.stdout);
        for (before, after) in numbers[..6].chunks(2).zip(numbers[6..].chunks(2)) {
            // The other rank may be there or not, and a thread that starts late adds its stack.
            assert!(after[0] <= before[0] + 8 && after[1] <= before[1] + 600, "{}", ran.stdout);
        }
    });
}
