//! Starting and restarting two trivial ranks, against torchrun. The ranks print the times themselves.

use std::process::Stdio;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::common::{PRUN, ROOT, command, is_wanted};
use crate::timing::Verdict;

const ROUNDS: usize = 7;

/// Rank 0 prints the time at which it starts. In the first try it then waits a little, so that the
/// launcher has finished starting, prints the time again and fails. Rank 1 must be ended by the launcher.
const SCRIPT: &str = r#"
    [ $RANK = 1 ] || echo $EPOCHREALTIME
    [ $TORCHELASTIC_RESTART_COUNT = 0 ] || exit 0
    [ $RANK = 0 ] || exec sleep 10
    sleep 0.$((300 + RANDOM % 100)); echo $EPOCHREALTIME; exit 1"#;

/// The seconds from the command to a running rank, and from its failure to the next try's rank. A time
/// is NaN if the launcher did not get that far.
fn measure(launcher: &str) -> [f64; 2] {
    let options = "--standalone --nproc-per-node 2 --max-restarts 1 --no-python bash --norc -c";
    let mut command = command(&["timeout", "60", launcher]);
    command.args(options.split(' ')).arg(SCRIPT).env("LC_ALL", "C").stderr(Stdio::null());
    let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let mut times = output.lines().map(|line| line.parse().unwrap());
    let [started, failed, restarted] = [(); 3].map(|()| times.next().unwrap_or(f64::NAN));
    [started - began, restarted - failed]
}

pub fn report() -> Vec<Verdict> {
    if !is_wanted("torchrun") {
        return Vec::new();
    }
    let launchers = [PRUN.to_owned(), format!("{ROOT}/target/torch/bin/torchrun")];
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| launchers.each_ref().map(|it| measure(it))));
    println!("\n{:<36} {:>10} {:>10}", "2 trivial ranks, median ms", "prun", "torchrun");
    let rows = [("command to running rank", 0.02), ("failure to restarted rank", 0.1)];
    let verdict = |(row, (work, goal)): (usize, (&str, f64))| {
        let [ours, theirs] = [0, 1].map(|launcher| {
            let mut times = Vec::from_iter(rounds.iter().map(|round| round[launcher][row] * 1e3));
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("  {work:<34} {ours:>10.2} {theirs:>10.2}");
        let ratio = ours / theirs;
        ratio.is_finite().then(|| Verdict {
            work: work.into(),
            peer: "torchrun".into(),
            ratio,
            goal,
        })
    };
    rows.into_iter().enumerate().filter_map(verdict).collect()
}
