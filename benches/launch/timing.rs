//! Wall-clock times of whole commands, with hangs and failures counted apart.

use std::io::Read;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal::SIGKILL, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::common::{Launcher, PRUN, baseline, command, is_wanted};

/// The usual [`Rules::limit`].
const LIMIT: Duration = Duration::from_secs(12);
/// A contender that has hung or failed this often is left out of the remaining rounds.
const MAX_MISHAPS: usize = 2;

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    pub words: Vec<String>,
}

impl Contender {
    pub fn new(name: &str, line: &str) -> Self {
        Self { name: name.into(), words: line.split(' ').map(str::to_owned).collect() }
    }

    pub fn of(launcher: Launcher, arguments: &str) -> Self {
        Self { name: launcher.name().into(), words: launcher.words(arguments) }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub work: String,
    pub peer: String,
    pub ratio: f64,
    pub goal: f64,
}

pub struct Rules {
    pub rounds: usize,
    /// A run that takes longer has hung.
    pub limit: Duration,
    /// It is called before each run, and is not timed.
    pub before_each: fn(),
}

#[derive(Default)]
struct Tally {
    times: Vec<Duration>,
    hangs: usize,
    failures: usize,
    output: Vec<u8>,
}

impl Tally {
    fn run(&mut self, contender: &Contender, limit: Duration) {
        // The watchdog thread starts before the timing does.
        let (watch, watched) = mpsc::channel();
        let watchdog = thread::spawn(move || {
            let pid = watched.recv().ok()?;
            (watched.recv_timeout(limit) == Err(RecvTimeoutError::Timeout))
                .then(|| kill(pid, SIGKILL))
        });
        let mut command = command(&contender.words);
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        self.output.clear();
        let start = Instant::now();
        // A peer that is not installed counts as failing.
        let Ok(mut child) = command.spawn() else { return self.failures += 1 };
        watch.send(Pid::from_raw(child.id() as i32)).unwrap();
        child.stdout.take().unwrap().read_to_end(&mut self.output).unwrap();
        let (status, took) = (child.wait().unwrap(), start.elapsed());
        drop(watch);
        match watchdog.join().unwrap() {
            Some(_) => self.hangs += 1,
            None if status.success() => self.times.push(took),
            None => self.failures += 1,
        }
    }

    fn median(&mut self) -> f64 {
        self.times.sort();
        self.times.get(self.times.len() / 2).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
    }

    /// Counts the lines of the last run that no rank's `seq` can have written.
    fn torn_lines(&self, ranks: usize) -> usize {
        let mut seen = vec![0; 2_000_001];
        let is_whole = |line: &&str| {
            line.parse::<usize>()
                .ok()
                .filter(|_| !line.starts_with('0'))
                .and_then(|it| seen.get_mut(it))
                .is_some_and(|count| {
                    *count += 1;
                    *count <= ranks
                })
        };
        let text = String::from_utf8_lossy(&self.output);
        text.lines().count() - text.lines().filter(is_whole).count()
    }
}

/// Prints each contender's median time, and the ratio of the first contender's median to it.
/// Returns the ratios that have a goal.
pub fn race(
    work: &str,
    rounds: usize,
    contenders: &[Contender],
    goals: &[(&str, f64)],
) -> Vec<Verdict> {
    race_with(work, &Rules { rounds, limit: LIMIT, before_each: || () }, contenders, goals)
}

/// Like [`race`], for work that is slow or needs preparation.
pub fn race_with(
    work: &str,
    rules: &Rules,
    contenders: &[Contender],
    goals: &[(&str, f64)],
) -> Vec<Verdict> {
    if !is_wanted(work) {
        return Vec::new();
    }
    let mut contenders = contenders.to_vec();
    if let Some(prun) = baseline("prun") {
        let replace = |word: &String| word.replace(PRUN, &prun);
        let words = contenders[0].words.iter().map(replace).collect();
        contenders.push(Contender { name: "the baseline".into(), words });
    }
    let mut tallies: Vec<Tally> = contenders.iter().map(|_| Tally::default()).collect();
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..rules.rounds {
        // Shuffled, so that no contender always runs after the same one and its leftover processes.
        rng.shuffle(&mut order);
        for &index in &order {
            if tallies[index].hangs + tallies[index].failures < MAX_MISHAPS {
                (rules.before_each)();
                tallies[index].run(&contenders[index], rules.limit);
            }
        }
    }
    let counts_tears = work.contains("seq");
    println!(
        "\n{work:<36} {:>10} {:>10} {:>5} {:>5} {:>7}{}",
        "median ms",
        "prun/this",
        "runs",
        "hung",
        "failed",
        if counts_tears { "  torn lines" } else { "" }
    );
    let (ours, mut verdicts) = (tallies[0].median(), Vec::new());
    for (Contender { name, .. }, tally) in contenders.iter().zip(&mut tallies) {
        let (median, runs) = (tally.median(), tally.times.len() + tally.hangs + tally.failures);
        let torn =
            if counts_tears { format!("{:>12}", tally.torn_lines(4)) } else { String::new() };
        println!(
            "  {name:<34} {median:>10.2} {:>10.2} {runs:>5} {:>5} {:>7}{torn}",
            ours / median,
            tally.hangs,
            tally.failures
        );
        let goal = goals.iter().find(|(peer, _)| peer == name && median.is_finite());
        verdicts.extend(goal.map(|&(_, goal)| Verdict {
            work: work.into(),
            peer: name.clone(),
            ratio: ours / median,
            goal,
        }));
    }
    verdicts
}
