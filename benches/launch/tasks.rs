//! The task farm: its time for each task, its memory, and how busy it keeps the slots.

use std::collections::HashSet;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use jiff::Timestamp;

use crate::common::{
    PRUN, ROOT, SCRATCH, baseline, command, hosts, is_wanted, kilobytes, peer, shell,
};
use crate::timing::Verdict;

const TASKS: usize = 10_000;
const MILLION: usize = 1_000_000;
/// The slower peers get fewer tasks. HyperQueue needs enough to outweigh 0.4 s for each job.
const PARALLEL_TASKS: usize = 500;
const HYPERQUEUE_TASKS: usize = 3_000;
const ROUNDS: usize = 3;
/// A run that takes longer has hung. This does not apply to the million.
const LIMIT_SECONDS: u32 = 90;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

pub fn report() -> Vec<Verdict> {
    let verdicts = [rate(), million()].concat();
    serial_on_hosts();
    mixed_on_hosts();
    verdicts
}

/// Only `line`'s spaces have a meaning.
fn limited(seconds: u32, line: &str) -> Command {
    command(&Vec::from_iter(format!("timeout -s KILL {seconds} {line}").split(' ')))
}

/// The output of `line`, if it succeeds.
fn run(line: &str) -> Option<String> {
    let output = limited(LIMIT_SECONDS, line).output().unwrap();
    if !output.status.success() {
        eprintln!("{line}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    }
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

fn write(name: &str, text: String) {
    fs::write(format!("{SCRATCH}/{name}"), text).unwrap();
}

/// Returns the file's name.
fn write_true_lines(count: usize) -> String {
    let name = format!("true.{count}");
    write(&name, "/bin/true\n".repeat(count));
    name
}

/// It is not a number if any run has failed.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    if values.iter().any(|it| it.is_nan()) { f64::NAN } else { values[values.len() / 2] }
}

fn rate() -> Vec<Verdict> {
    let work = "10,000 tasks on 2 slots";
    if !is_wanted(work) {
        return Vec::new();
    }
    let (all, fewer) = (write_true_lines(TASKS), write_true_lines(PARALLEL_TASKS));
    let (parallel, python) = (peer("parallel/bin/parallel"), peer("hyperqueue/bin/python3"));
    let script = format!("{ROOT}/benches/launch/hyperqueue_tasks.py");
    let farm = |prun: &str| format!("{prun} -H head:2 --tasks {all}");
    let mut contenders = vec![
        ("prun --tasks", TASKS, farm(PRUN)),
        ("xargs -P2", TASKS, format!("xargs -P2 -n1 -a {all} /bin/true")),
        ("prun --tasks --task-log", TASKS, farm(PRUN) + " --task-log true.log"),
        ("prun --array", TASKS, format!("{PRUN} -H head:2 --array 1-{TASKS} /bin/true")),
        ("GNU parallel", PARALLEL_TASKS, format!("{parallel} --will-cite -j2 -a {fewer}")),
        ("HyperQueue", HYPERQUEUE_TASKS, format!("{python} {script} {HYPERQUEUE_TASKS}")),
    ];
    contenders.extend(baseline("prun").map(|prun| ("the baseline", TASKS, farm(&prun))));
    let mut times = vec![Vec::new(); contenders.len()];
    let (mut order, mut rng) = (Vec::from_iter(0..contenders.len()), fastrand::Rng::with_seed(0));
    for _ in 0..ROUNDS {
        rng.shuffle(&mut order);
        _ = fs::remove_file(format!("{SCRATCH}/true.log"));
        for &index in &order {
            let ((_, count, line), start) = (&contenders[index], Instant::now());
            // HyperQueue's script prints its own time last. The others print nothing.
            let seconds = run(line).map_or(f64::NAN, |output| {
                output
                    .lines()
                    .last()
                    .map_or(start.elapsed().as_secs_f64(), |it| it.parse().unwrap())
            });
            times[index].push(seconds / *count as f64);
        }
    }
    let medians = Vec::from_iter(times.into_iter().map(median));
    println!(
        "\n{work:<36} {:>7} {:>10} {:>10} {:>10} {:>10}",
        "tasks", "ms a task", "tasks/s", "prun/this", "this/xargs"
    );
    for ((name, count, _), time) in contenders.iter().zip(&medians) {
        println!(
            "  {name:<34} {count:>7} {:>10.3} {:>10.0} {:>10.2} {:>10.2}",
            time * 1e3,
            1.0 / time,
            medians[0] / time,
            time / medians[1]
        );
    }
    let ratio = medians[0] / medians[1];
    vec![Verdict { work: work.into(), peer: contenders[1].0.into(), ratio, goal: 1.15 }]
}

/// It takes a quarter of an hour, so it runs only if it is asked for by name.
fn million() -> Vec<Verdict> {
    if !env::args().any(|word| word == "million") {
        return Vec::new();
    }
    let work = "a million tasks, for each task";
    println!("\n{work:<36} {:>10} {:>16}", "ms a task", "peak private MB");
    // The short runs come before and after, in case the machine's speed changes.
    let times = [TASKS, TASKS, MILLION, TASKS].map(|count| {
        let (seconds, peak) = time_and_peak(count);
        let time = seconds / count as f64;
        println!("  {count:<34} {:>10.3} {:>16.1}", time * 1e3, peak as f64 * 1024.0 / 1e6);
        time
    });
    let ratio = times[2] / median(vec![times[0], times[1], times[3]]);
    vec![Verdict { work: work.into(), peer: "10,000 tasks".into(), ratio, goal: 1.2 }]
}

/// The seconds that a farm takes, and the most kilobytes that all of prun's processes had together.
fn time_and_peak(count: usize) -> (f64, u64) {
    let line = format!("{PRUN} -H head:2 --tasks {}", write_true_lines(count));
    let start = Instant::now();
    let mut farm = limited(3600, &line).stderr(Stdio::null()).spawn().unwrap();
    let root = farm.id().to_string();
    let waiter = thread::spawn(move || (farm.wait().unwrap(), start.elapsed()));
    let (mut peak, mut earlier) = (0, HashSet::new());
    while !waiter.is_finished() {
        // A task looks like its parent until its program runs. So a process counts only from its
        // second sample.
        let now = HashSet::from_iter(descendants(&root));
        peak = peak.max(now.intersection(&earlier).map(|pid| kilobytes(pid, "RssAnon")).sum());
        earlier = now;
        thread::sleep(SAMPLE_INTERVAL);
    }
    let (status, took) = waiter.join().unwrap();
    assert!(status.success(), "{line}");
    (took.as_secs_f64(), peak)
}

fn descendants(pid: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let children = String::from_iter(lists);
    children.split_whitespace().flat_map(|it| [vec![it.into()], descendants(it)].concat()).collect()
}

fn serial_on_hosts() {
    let (work, count) = ("1 s tasks, 32 ssh hosts x 2 slots", 20 * 64);
    if !is_wanted(work) {
        return;
    }
    write("serial", "sleep 1\n".repeat(count));
    let line = format!("{PRUN} -H {} --tasks serial --task-log serial.log", hosts_with_slots(2));
    if run(&line).is_none() {
        return println!("\n{work:<36} failed");
    }
    let starts = starts_in("serial.log");
    assert_eq!(starts.len(), count, "{work}");
    let sleeps = Vec::from_iter(starts.iter().map(|&start| Sleep { start, seconds: 1.0 }));
    print_busy(work, &sleeps, latest(starts), 64, 97);
}

fn mixed_on_hosts() {
    let work = "mixed tasks, 32 ssh hosts x 4 slots";
    if !is_wanted(work) {
        return;
    }
    // Each process tells when it starts, so the time that a line waits for slots is not busy time.
    write("timed-sleep", "#!/bin/bash\necho ${EPOCHREALTIME/,/.} $1\nexec sleep $1\n".into());
    shell("chmod +x timed-sleep");
    let (mut rng, mut lines, mut processes) = (fastrand::Rng::with_seed(0), String::new(), 0);
    for _ in 0..400 {
        let (ranks, seconds) = (rng.bool().then(|| rng.usize(1..=16)), rng.u32(10..=30));
        let launcher = ranks.map(|ranks| format!("{PRUN} -n {ranks} ")).unwrap_or_default();
        lines += &format!("{launcher}./timed-sleep {}\n", f64::from(seconds) / 10.0);
        processes += ranks.unwrap_or(1);
    }
    write("mixed", lines);
    let line = format!("{PRUN} -H {} --tasks mixed --task-log mixed.log", hosts_with_slots(4));
    let Some(output) = run(&line) else { return println!("\n{work:<36} failed") };
    let sleep = |line: &str| {
        let (start, seconds) = line.split_once(' ').unwrap();
        Sleep { start: start.parse().unwrap(), seconds: seconds.parse().unwrap() }
    };
    let sleeps = Vec::from_iter(output.lines().map(sleep));
    assert_eq!(sleeps.len(), processes, "{work}");
    print_busy(work, &sleeps, latest(starts_in("mixed.log")), 128, 90);
    // When the last line has started, launches still wait, and no new line can fill their gaps.
    print_busy(
        "  until the last launch has started",
        &sleeps,
        latest(sleeps.iter().map(|it| it.start)),
        128,
        90,
    );
}

/// When each try in a task log started, in seconds since 1970.
fn starts_in(log: &str) -> Vec<f64> {
    let log = fs::read_to_string(format!("{SCRATCH}/{log}")).unwrap();
    let records = log.lines().map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap());
    let starts = records.map(|it| it["start"].as_str().unwrap().parse::<Timestamp>().unwrap());
    starts.map(|it| it.as_duration().as_secs_f64()).collect()
}

fn latest(times: impl IntoIterator<Item = f64>) -> f64 {
    times.into_iter().fold(f64::MIN, f64::max)
}

fn hosts_with_slots(slots: u32) -> String {
    Vec::from_iter(hosts(32).split(',').map(|host| format!("{host}:{slots}"))).join(",")
}

/// The time that one process was asked to sleep. Starting and ending it is not part of that.
struct Sleep {
    start: f64,
    seconds: f64,
}

/// Prints which part of the slots' time was spent in sleeps, from the first start until `last`.
fn print_busy(work: &str, sleeps: &[Sleep], last: f64, slots: u32, goal: u32) {
    let first = sleeps.iter().map(|it| it.start).fold(f64::MAX, f64::min);
    let slept: f64 = sleeps.iter().map(|it| (last - it.start).clamp(0.0, it.seconds)).sum();
    let percent = 100.0 * slept / (f64::from(slots) * (last - first));
    let missed = if percent >= goal.into() { "" } else { ", missed" };
    println!("\n{work:<36} {percent:.1}% busy for {:.1} s, goal {goal}%{missed}", last - first);
}
