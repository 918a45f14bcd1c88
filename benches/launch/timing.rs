//! Wall-clock times of whole commands, with hangs and failures counted apart.

use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal::SIGKILL, kill};
use nix::unistd::Pid;

/// A run that takes longer has hung.
const LIMIT: Duration = Duration::from_secs(10);
/// A contender that has hung or failed this often sits out the remaining rounds.
const MAX_MISHAPS: usize = 3;

pub struct Contender {
    pub name: &'static str,
    pub program: String,
    pub arguments: Vec<String>,
}

#[derive(Default)]
struct Tally {
    times: Vec<Duration>,
    hangs: usize,
    failures: usize,
}

impl Tally {
    fn run(&mut self, contender: &Contender) {
        // The watchdog is up before the clock starts.
        let (watch, watched) = mpsc::channel();
        let watchdog = thread::spawn(move || {
            let pid = watched.recv().ok()?;
            (watched.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout))
                .then(|| kill(pid, SIGKILL))
        });
        let mut command = Command::new(&contender.program);
        // Cargo's own search path would slow the start of every program.
        command.args(&contender.arguments).env_remove("LD_LIBRARY_PATH");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let start = Instant::now();
        let mut child = command.spawn().unwrap();
        watch.send(Pid::from_raw(child.id() as i32)).unwrap();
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
}

/// Prints each contender's median, and the first one's as a share of it.
pub fn race(work: &str, rounds: usize, contenders: &[Contender]) {
    let mut tallies: Vec<Tally> = contenders.iter().map(|_| Tally::default()).collect();
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..rounds {
        // Nobody always follows the same neighbour, and its leftovers.
        rng.shuffle(&mut order);
        for &index in &order {
            if tallies[index].hangs + tallies[index].failures < MAX_MISHAPS {
                tallies[index].run(&contenders[index]);
            }
        }
    }
    println!(
        "\n{work:<20} {:>10} {:>10} {:>5} {:>5} {:>7}",
        "median ms", "prun/this", "runs", "hung", "failed"
    );
    let ours = tallies[0].median();
    for (Contender { name, .. }, tally) in contenders.iter().zip(&mut tallies) {
        let (median, runs) = (tally.median(), tally.times.len() + tally.hangs + tally.failures);
        println!(
            "  {name:<18} {median:>10.2} {:>10.2} {runs:>5} {:>5} {:>7}",
            ours / median,
            tally.hangs,
            tally.failures
        );
    }
}
