//! What the user of a task farm sees: output, progress, `prun-ctl` and the report.

use crate::support::tasks::*;
use crate::support::*;
use crate::terminal::Terminal;

#[test]
fn output_comes_whole_when_a_task_ends() {
    in_each_place(|prun| {
        write_tasks(&[
            "echo a1; touch a; until grep -q b2 out; do sleep 0.02; done; printf a2",
            "./await a; echo b1; echo error >&2; echo b2",
        ]);
        let ran = sh(format!("{prun} -q --tasks tasks >out; cat out"));
        assert_eq!((&*ran.stdout, &*ran.stderr), ("b1\nb2\na1\na2", "error\n"));

        ok("head -c 6000000 /dev/urandom >data");
        ok(format!("{prun} -q --array 1-3 cat data | cmp - <(cat data data data)"));
    });
}

#[test]
fn keep_order_keeps_the_order_of_the_file() {
    in_each_place(|prun| {
        write_tasks(&["./await last; echo 1", "echo 2; false", "true", "echo 4", "touch last"]);
        let ran = sh(format!("{prun} --keep-order --tasks tasks")).ended(1, &[]);
        assert_eq!(ran.stdout, "1\n2\n4\n");
    });
}

#[test]
fn tagged_output_comes_at_once() {
    in_each_place(|prun| {
        let mut farm = Running::start(format!(
            "{prun} --tag-output --array 5-6 sh -c 'echo $1; ./await go' - {{}}"
        ));
        farm.stdout.expect("[2,0]<stdout>: 6\n");
        write("go", "");
        assert_eq!(farm.wait().sorted(), ["[1,0]<stdout>: 5", "[2,0]<stdout>: 6"]);
        let ran = ok(format!("{prun} -q -l -n 2 --array 1-2 printenv PRUN_RANK"));
        assert_eq!(ran.sorted(), ["[1,0] 0", "[1,1] 1", "[2,0] 0", "[2,1] 1"]);
    });
}

#[test]
fn output_is_filed_by_task_and_try() {
    in_each_place(|prun| {
        write_tasks(&["echo try $PRUN_TASK_TRY; [ $PRUN_TASK_TRY = 2 ]", "echo bad >&2", "true"]);
        ok(format!("{prun} -q --retries 1 --output-filename out:nocopy --tasks tasks"));
        assert_eq!(
            ok("cd out; grep -r ''").sorted(),
            ["task.1/try.1/stdout:try 1", "task.1/try.2/stdout:try 2", "task.2/try.1/stderr:bad"]
        );
        ok(format!("{prun} -q -n 2 --output-filename mpi --array 1 printenv PRUN_RANK"));
        assert_eq!(
            ok("cd mpi/task.1/try.1; grep -r ''").sorted(),
            ["rank.0/stdout:0", "rank.1/stdout:1"]
        );
    });
}

#[test]
fn memory_stays_flat_whatever_a_task_prints() {
    in_each_place(|prun| {
        let peak = "for pid in $(pgrep -x prun); do grep VmHWM /proc/$pid/status; done 2>&- | awk '{ print $2 }' | sort -n | tail -1 >peak";
        write_tasks(&[&format!("head -c 120000000 /dev/zero; {peak}")]);
        assert_eq!(ok(format!("{prun} -q --tasks tasks | wc -c")).stdout, "120000000\n");
        let kilobytes: u32 = ok("cat peak").stdout.trim().parse().unwrap();
        assert!(kilobytes < 60_000, "{kilobytes}");
    });
}

#[test]
fn a_closed_reader_or_a_full_disk_ends_the_farm() {
    in_each_place(|prun| {
        let endless = "--array 1-999999999 echo {}";
        sh(format!("set -o pipefail; {prun} {endless} | head -1")).ended(141, &[]);
        sh(format!("{prun} --task-log log {endless} >/dev/full")).ended(125, &["No space left"]);
        // Their output was lost, so they must run again.
        assert!(!logged(&["outcome"]).contains(&"succeeded".into()));
    });
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    cluster(|| {
        write_await();
        write_tasks(&["true", "false", "./await go"]);
        let mut terminal = Terminal::open();
        terminal.press("prun --tasks tasks\n", "] 2/3 tasks, 1 failed, 1 running");
        terminal.screen.expect(" left");
        write("go", "");
        terminal.screen.expect("2 succeeded, 1 failed");
        assert!(!sh("prun --tasks tasks").stderr.contains("/3 tasks"));
    });
}

#[test]
fn ps_top_and_the_report_show_the_farm() {
    in_each_place(|prun| {
        write_tasks(&["exit 3", "./await go", "prun -n 2 true"]);
        let farm = Running::start(format!("{prun} --report report --tasks tasks"));
        until("prun-ctl ps | grep -E '^ +3 +1 .* waiting +prun -n 2 true'");
        let listed = &json("prun-ctl ps --json")["jobs"][0]["farm"];
        assert_eq!([&listed["total"], &listed["failed"], &listed["running"]], [3, 1, 2]);
        assert_eq!(listed["tasks"][0]["text"], "./await go");

        ok("tmux -S tmux new-session -d -x 110 -y 24 prun-ctl top");
        until("tmux -S tmux capture-pane -p | grep -E 'running +./await go'");
        ok("tmux -S tmux kill-server; touch go");
        farm.wait().ended(3, &[]);
        let report = json("cat report");
        assert_eq!(report["outcome"]["status"], 3);
        assert!(report["outcome"]["messages"].to_string().contains("not all tasks"), "{report}");
    });
}
