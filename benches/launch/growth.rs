//! How the time grows when the work is ten times as large.

use std::process::Stdio;
use std::time::Instant;

use crate::common::Launcher::Prun;
use crate::common::{command, is_wanted};

const ROUNDS: usize = 7;

pub fn report() {
    if !is_wanted("growth") {
        return;
    }
    println!("\n{:<36} {:>10} {:>10} {:>10}", "growth", "usual ms", "tenfold ms", "factor");
    // Takes a factor of 1 or 10. Returns the arguments, and the number of extra 100-byte variables.
    type Work = fn(usize) -> (String, usize);
    let works: [(&str, Work); 4] = [
        ("64 ranks", |factor| (format!("-n {} /bin/true", 64 * factor), 0)),
        ("3 ssh hosts", |factor| (format!("-H n[1-{}] /bin/true", 3 * factor), 0)),
        ("1,000 variables, 4 ssh hosts", |factor| ("-H n[1-4]:4 /bin/true".into(), 1000 * factor)),
        ("4 x 25 MB of output", |factor| (format!("-n 4 head -c {}M /dev/zero", 25 * factor), 0)),
    ];
    for (name, work) in works {
        let [usual, tenfold] = [1, 10].map(work).map(|(arguments, variables)| {
            let mut command = command(&Prun.words(&arguments));
            command
                .envs((0..variables).map(|number| (format!("V{number}"), "x".repeat(94))))
                .stdout(Stdio::null());
            let mut times = [(); ROUNDS].map(|()| {
                let start = Instant::now();
                assert!(command.status().unwrap().success());
                start.elapsed()
            });
            times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e3
        });
        println!("  {name:<34} {usual:>10.1} {tenfold:>10.1} {:>10.1}", tenfold / usual);
    }
}
