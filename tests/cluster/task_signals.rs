//! Signals and time limits for a whole task farm.

use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM, SIGUSR1};

use crate::slurm::{batch, finished, slurm_with, submit};
use crate::support::tasks::*;
use crate::support::*;
use crate::terminal::Terminal;

/// Three ways to run the script `task` on two slots, with more tasks waiting: as single processes,
/// as the ranks of a template, and as the ranks of an inner prun.
const FARMS: [&str; 3] = [
    "--array 1-4 bash task",
    "-n 2 --array 1-2 bash task",
    "-n 2 --tasks <(yes prun bash task | head -2)",
];

/// The script `task` runs `first`, says "ready", and stays.
fn write_task(first: &str) {
    write("task", format!("{first}\necho ready; while :; do sleep 999 & wait; done"));
}

#[test]
fn term_ends_the_tasks_and_says_how_to_resume() {
    in_each_place(|prun| {
        write_task("trap 'echo got TERM; exit 0' TERM");
        for (tasks, running) in FARMS.into_iter().zip([2, 1, 1]) {
            ok("rm -f log");
            let farm = Running::ready(format!("{prun} -l --task-log log {tasks}"));
            farm.signal(SIGTERM);
            let ran = farm.wait().ended(143, &["tasks left", "the same command with --resume"]);
            assert_eq!(ran.stdout.matches("got TERM").count(), 2, "{tasks}: {ran}");
            assert_eq!(
                logged(&["outcome", "reason"]),
                vec!["interrupted ended by SIGTERM"; running]
            );
        }
    });
}

#[test]
fn usr1_is_passed_on_and_a_second_interrupt_kills() {
    in_each_place(|prun| {
        write_task("trap 'echo got USR1' USR1; trap 'echo got INT' INT");
        for tasks in FARMS {
            let mut farm = Running::ready(format!("{prun} -l --grace 999 {tasks}"));
            for (signal, answer) in [(SIGUSR1, "got USR1"), (SIGINT, "got INT")] {
                farm.signal(signal);
                farm.stdout.expect(answer);
                farm.stdout.expect(answer);
            }
            // Two within 50 ms count as one.
            std::thread::sleep(std::time::Duration::from_millis(100));
            farm.signal(SIGINT);
            farm.wait().ended(130, &[]);
        }
    });
}

#[test]
fn ctrl_z_stops_all_tasks() {
    in_each_place(|prun| {
        write_task("");
        let mut terminal = Terminal::open();
        for tasks in FARMS {
            terminal.press(&format!("{prun} -l {tasks}\n"), "ready");
            until("[ $(pgrep -cx sleep) = 2 ]");
            terminal.press("\x1a", "Stopped");
            until("[ $(pgrep -cxr T sleep) = 2 ]");
            terminal.press("fg\n", "prun");
            until("! pgrep -r T");
            terminal.press("\x03", "ended early by SIGINT");
            terminal.press("echo status $?\n", "status 130");
        }
    });
}

#[test]
fn killing_the_launcher_leaves_nothing() {
    in_each_place(|prun| {
        write_task("trap '' TERM HUP; setsid sleep 999 &");
        for tasks in FARMS {
            let farm = Running::ready(format!("{prun} -l {tasks}"));
            farm.signal(SIGKILL);
            farm.wait();
            assert_nothing_is_left();
        }
    });
}

#[test]
fn a_time_out_ends_the_farm_whatever_it_waits_for() {
    in_each_place(|prun| {
        let stalled = "mkfifo pipe; exec 3<>pipe; rm pipe";
        for tasks in ["--array 1-999999999 seq 30000 >&3", "--tasks - <&3", "--array 1-9 sleep 999"]
        {
            sh(format!("{stalled}; {prun} --timeout 1 {tasks}")).ended(124, &["within 1 s"]);
        }
    });
}

#[test]
fn near_the_end_of_a_slurm_allocation_no_task_starts() {
    slurm_with(&["-n", "2"], || {
        // The allocation lasts a minute, so tasks start for its first 6 seconds.
        let farm = "prun --mca farm_base_end_margin 54 --task-log log --array 1-9999 sleep 0.5";
        let output = batch("-N2 -t 1", &format!("{farm}; echo status $?"));
        for words in ["the allocation ends soon", "--resume"] {
            assert!(output.contains(words) && !output.contains("status 0"), "{output}");
        }
        assert!(logged(&["outcome"]).iter().all(|it| it == "succeeded"));
    });
}

#[test]
fn scancel_is_not_taken_for_the_loss_of_a_node() {
    slurm_with(&["-n", "2"], || {
        write_tasks(&["prun -n 3 sh -c 'touch started; [ -e again ] || sleep 999'"; 5]);
        let (size, farm) =
            ("-N2 --ntasks-per-node 2", "prun --tasks tasks --task-log log --resume");
        let job = submit(size, farm);
        until("[ -e started ]");
        ok(format!("scancel {job}"));
        let output = finished();
        assert!(output.contains("with 5 tasks left"), "{output}");
        assert!(!output.contains("elsewhere") && !output.contains("never fit"), "{output}");
        ok("touch again");
        let output = batch(size, farm);
        assert!(output.contains("5 succeeded"), "{output}");
    });
}

#[test]
fn a_farm_goes_on_after_a_signal_to_one_daemon() {
    cluster(|| {
        write("task", "[ $PRUN_TASK_TRY = 2 ] || { touch started; exec sleep 999; }");
        let farm = Running::start("prun -H n1,n2 --array 1 sh task");
        until("[ -e started ]");
        ok(
            "pkill -TERM --oldest -x prun --nslist net --ns $(ip netns pids n1 | sort -n | head -1)",
        );
        farm.wait().ended(0, &["elsewhere: it was sent SIGTERM\n  on: n1", "1 succeeded"]);
    });
}
