//! A task farm goes on after tasks fail or hang, and after nodes are lost or broken.

use crate::support::tasks::*;
use crate::support::*;

#[test]
fn failures_stop_nothing_and_the_first_sets_the_status() {
    in_each_place(|prun| {
        let later = "until grep -q failed log; do sleep 0.02; done; exit 4";
        write_tasks(&[later, "exit 3", "echo fine", later, "kill -SEGV $$"]);
        let ran = sh(format!("{prun} --task-log log --tasks tasks")).ended(
            3,
            &[
                "1 task exited with status 3\n  tasks: 2\n  first: tasks:2: exit 3\n",
                "2 tasks exited with status 4\n  tasks: 1,4\n",
                "1 task was killed by SIGSEGV",
                "1 succeeded, 4 failed",
                "% busy",
            ],
        );
        assert_eq!(ran.stdout, "fine\n");
        sh(format!("{prun} --array 1-50 false")).ended(1, &["50 tasks exited", "tasks: 1-50"]);
        sh(format!("{prun} --array 1-20 ./x{{}}"))
            .ended(127, &["20 tasks failed like the first: cannot find ./x1 "]);
        sh(format!("{prun} --array 7-9 --wdir d{{}} true"))
            .ended(2, &["3 tasks failed like the first: cannot enter", "true\n  its value: 7\n"]);
    });
}

#[test]
fn a_failed_task_is_tried_again() {
    in_each_place(|prun| {
        for ranks in [1, 2] {
            let task = "sh -c '[ $PRUN_TASK_TRY = $1 ] || exit $((10 * $1 + PRUN_TASK_TRY))' - {}";
            sh(format!(
                "rm -f log; {prun} -n {ranks} --task-log log --retries 1 --array 1-3 {task}"
            ))
            .ended(32, &["2 succeeded, 1 failed; 2 retries"]);
            assert_eq!(
                logged(&["task", "try", "status"]),
                ["1 1 0", "2 1 21", "2 2 0", "3 1 31", "3 2 32"]
            );
        }
    });
}

#[test]
fn max_failures_ends_the_farm() {
    in_each_place(|prun| {
        write_tasks(&["exec sleep 999", "exit 3", "exit 4", "touch ran"]);
        sh(format!("{prun} --max-failures 2 --task-log log --tasks tasks"))
            .ended(3, &["--max-failures", "--resume"]);
        assert_eq!(logged(&["task", "outcome"]), ["1 interrupted", "2 failed", "3 failed"]);
        ok("[ ! -e ran ]");
    });
}

#[test]
fn run_timeout_limits_each_try() {
    in_each_place(|prun| {
        let farm = format!("rm -f log; {prun} --run-timeout 0.5 --grace 0.2 --task-log log");
        write_tasks(&["trap '' TERM; sleep 999", "trap 'exit 0' TERM; prun sleep 999 & wait"]);
        sh(format!("{farm} --retries 1 --tasks tasks"))
            .ended(124, &["2 tasks did not end within 0.5 s"]);
        assert_eq!(logged(&["task", "status"]), ["1 124", "1 124", "2 124", "2 124"]);
        sh(format!("{farm} -n 2 --array 1 sleep 999")).ended(124, &["within 0.5 s"]);
    });
}

#[test]
fn no_process_outlives_its_task() {
    in_each_place(|prun| {
        let gone = "until [ $(wc -l <log) = 2 ] && ! pgrep -f '^sleep 999'; do sleep 0.02; done";
        write_tasks(&[
            "sleep 999 & (setsid sleep 999 >/dev/null 2>&1 &)",
            "prun -n 1 sh -c 'touch started; exec sleep 999' & ./await started",
            gone,
        ]);
        sh(format!("{prun} --task-log log --tasks tasks")).ended(0, &["3 succeeded"]);
    });
}

#[test]
fn a_task_that_kills_its_parent_or_its_group_ends_only_itself() {
    in_each_place(|prun| {
        write_tasks(&["./await last", "kill -9 $PPID; sleep 999", "kill -9 0", "touch last"]);
        sh(format!("{prun} --task-log log --tasks tasks")).ended(125, &["2 succeeded, 2 failed"]);
        assert_eq!(
            logged(&["task", "outcome"]),
            ["1 succeeded", "2 failed", "3 failed", "4 succeeded"]
        );
    });
}

#[test]
fn the_tasks_of_a_lost_node_run_again_elsewhere() {
    cluster(|| {
        write("task", "[ $PRUN_TASK_TRY = 2 ] || { touch $(hostname); exec sleep 999; }");
        write_await();
        for tasks in
            ["--array 1 sh task", "-n 2 --array 1 sh task", "--tasks <(echo prun -n 2 sh task)"]
        {
            ok("rm -f log n?");
            let farm = Running::start(format!("prun -H n1:2,n2:2 --task-log log {tasks}"));
            ok("./await n1");
            kill_daemon("n1");
            farm.wait().ended(0, &["warning", "n1", "1 succeeded"]);
            assert_eq!(logged(&["try", "host", "outcome"]), ["1 n1 lost", "2 n2 succeeded"]);
        }

        // The budget for lost nodes, and the last node.
        for options in ["-H n1,n2 --retries 5 --mca farm_base_lost_retries 0", "-H n1"] {
            ok("rm -f n?");
            let farm = Running::start(format!("prun {options} --array 1 sh task"));
            ok("./await n1");
            kill_daemon("n1");
            farm.wait().ended(125, &["lost", "n1"]);
        }
    });
}

#[test]
fn a_node_where_everything_fails_is_set_aside() {
    cluster(|| {
        // The good node waits for the bad one's failures, so that their number is known.
        let task = "sh -c '[ $(hostname) = n1 ] && until [ $(grep -c failed log) -ge 5 ]; do sleep 0.02; done'";
        sh(format!("prun -H n1,n2 --retries 1 --task-log log --array 1-30 {task}")).ended(
            0,
            &["n2 gets no tasks for now, because 5 in a row failed there", "30 succeeded"],
        );
        assert_eq!(logged(&["host"]).iter().filter(|it| *it == "n2").count(), 5);
    });
}
