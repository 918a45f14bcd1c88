//! The log of a task farm, and resuming from it.

use std::collections::BTreeSet;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::tasks::*;
use crate::support::*;

#[test]
fn each_try_is_logged_as_it_ends() {
    in_each_place(|prun| {
        let large = "x=$(head -c 20000000 /dev/zero | tr '\\0' x); exit 3";
        write_tasks(&[large, "until [ -s log ]; do sleep 0.02; done; hostname"]);
        let ran = sh(format!("{prun} --task-log log --tasks tasks")).ended(3, &[]);
        assert_eq!(
            logged(&["version", "task", "try", "outcome", "status"]),
            ["1 1 1 failed 3", "1 2 1 succeeded 0"]
        );
        let records = records();
        assert_eq!(records[0]["text"], large);
        assert_eq!(records[1]["host"], ran.stdout.trim());
        assert!(records[0]["start"].as_str() < records[0]["end"].as_str());
        assert!(records[0]["usage"]["memory_bytes"].as_u64() > Some(20_000_000));
    });
}

#[test]
fn resume_runs_what_has_not_succeeded_even_after_an_edit() {
    in_each_place(|prun| {
        let resume = format!("{prun} --keep-order --task-log log --resume --tasks tasks");
        write_tasks(&["echo a", "cat b", "echo c", "echo c"]);
        assert_eq!(sh(&resume).ended(1, &["--resume"]).stdout, "a\nc\nc\n");
        write("b", "b\n");
        write_tasks(&["echo new", "echo c", "echo c", "echo c", "cat b", "echo a"]);
        assert_eq!(sh(&resume).ended(0, &["3 skipped"]).sorted(), ["b", "c", "new"]);
        assert_eq!(sh(&resume).ended(0, &["6 skipped"]).stdout, "");

        // The last line is half written.
        ok("truncate -s -20 log");
        assert_eq!(sh(&resume).ended(0, &["5 skipped"]).sorted().len(), 1);
        sh(&resume).ended(0, &["6 skipped"]);

        let resume = format!("{prun} -q --task-log values --resume --array");
        ok(format!("{resume} 2-3 printenv PRUN_TASK_VALUE"));
        assert_eq!(ok(format!("{resume} 1-4 printenv PRUN_TASK_VALUE")).sorted(), ["1", "4"]);
    });
}

#[test]
fn a_log_is_never_overwritten_or_shared() {
    cluster(|| {
        ok("prun -q --task-log log --array 1 true; cp log before");
        sh("prun --task-log log --array 2 true").ended(2, &["already exists", "--resume"]);
        let farm =
            Running::start("prun --task-log log --resume --array 1 sh -c 'touch ran; sleep 999'");
        until("[ -e ran ]");
        sh("prun --task-log log --resume --array 2 true").ended(2, &["another farm"]);
        ok("cmp log before");
        farm.signal(SIGTERM);
        farm.wait();
    });
}

#[test]
fn a_full_disk_ends_the_farm_and_loses_no_task() {
    cluster(|| {
        ok("mkdir small ran; mount -t tmpfs -o size=4k tmpfs small");
        let farm = "prun --task-log small/log --resume --array 1-100 touch ran/{}";
        sh(farm).ended(125, &["small/log", "No space left"]);
        ok("mount -o remount,size=1m small");
        sh(farm).ended(0, &["skipped"]);
        sh(farm).ended(0, &["100 skipped"]);
        assert_eq!(ok("ls ran | wc -l; umount small").stdout, "100\n");
    });
}

/// Each task appends its number to `starts`. The variable `SEED` chooses other moments for the faults.
#[test]
fn after_a_cut_link_and_random_kills_only_unlogged_tasks_run_twice() {
    const TASKS: u64 = 250;
    const SLOTS: usize = 6;
    let starts = || Vec::from_iter(ok("cat starts").stdout.lines().map(|it| it.parse().unwrap()));
    let successes = || {
        let succeeded = records().into_iter().filter(|it| it["outcome"] == "succeeded");
        Vec::from_iter(succeeded.map(|it| it["task"].as_u64().unwrap()))
    };
    cluster(|| {
        write("task", "[ \"$PRUN_RANK\" = 1 ] || echo $PRUN_TASK >>starts; sleep 0.05");
        let line = |task| if task % 5 == 0 { "prun -n 2 sh task" } else { "sh task" };
        write_tasks(&Vec::from_iter((1..=TASKS).map(line)));
        write("log", "");
        let farm = "prun -H 'n[1-3]:2' --mca plm_base_link_timeout 3 --task-log log --resume --tasks tasks";
        let mut seed: u64 = std::env::var("SEED").map_or(1, |it| it.parse().unwrap());
        let mut random = |limit: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            1 + (seed >> 33) % limit
        };
        let until_started = |count| until(&format!("[ $(wc -l <starts) -ge {count} ]"));
        let (mut all_starts, mut faults) = (0, 0);
        for (cuts, kills) in
            [(false, true), (true, true), (false, true), (false, true), (true, false)]
        {
            let logged_before = BTreeSet::from_iter(successes());
            write("starts", "");
            let running = Running::start(farm);
            let count = SLOTS as u64 + random(15);
            until_started(count);
            let cut = cuts.then(|| random(3));
            if let Some(node) = cut {
                ok(format!("ip link set v{node} down"));
                until_started(count + random(10));
            }
            if kills {
                running.signal(SIGKILL);
            }
            running.wait().ended(if kills { -9 } else { 0 }, &[]);
            faults += usize::from(cuts) + usize::from(kills);
            until("! pgrep -x prun");
            if let Some(node) = cut {
                ok(format!("ip link set v{node} up; ip neigh flush all"));
                until(&format!("ssh n{node} true"));
            }
            let started: Vec<u64> = starts();
            assert!(started.iter().all(|task| !logged_before.contains(task)), "{started:?}");
            // Within one run, a task starts again only if it was running when one of its nodes was lost.
            let repeats = started.len() - BTreeSet::from_iter(&started).len();
            assert!(repeats <= if cuts { SLOTS } else { 0 }, "{started:?}");
            all_starts += started.len();
        }
        let mut succeeded = successes();
        succeeded.sort_unstable();
        assert_eq!(succeeded, Vec::from_iter(1..=TASKS));
        // At a fault, each slot may have a task that runs and one that is not logged yet.
        assert!(all_starts <= TASKS as usize + faults * 2 * SLOTS, "{all_starts}");
    });
}
