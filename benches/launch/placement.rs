//! Placing a million ranks: the whole dry run, with no host contacted.

use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};

use crate::common::{PRUN, is_wanted};

const TOPOLOGY: &str = "pack:2 numa:4 l3:2 core:8 pu:2";
const ROUNDS: usize = 7;

/// This must run first, because the kernel reports only the peak memory of all children so far.
pub fn report() {
    if !is_wanted("placement") {
        return;
    }
    println!(
        "\n{:<32} {:>10} {:>12} {:>16}",
        "placement, 128 ranks a node", "819 nodes", "8,192 nodes", "peak MB so far"
    );
    for options in ["", "--map-by core", "--map-by node --bind-to core", "--map-by numa:SPAN"] {
        let median = |nodes: u32| {
            let mut command = Command::new(PRUN);
            command.args(["--dry-run", "--topology", TOPOLOGY, "-H", &format!("x[1-{nodes}]:128")]);
            command.args(options.split_whitespace()).arg("app").stdout(Stdio::null());
            let mut times = [(); ROUNDS].map(|()| {
                let start = Instant::now();
                assert!(command.status().unwrap().success());
                start.elapsed()
            });
            times.sort();
            times[ROUNDS / 2].as_millis()
        };
        let (small, large) = (median(819), median(8192));
        let peak = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as f64 * 1024.0 / 1e6;
        println!("  {options:<30} {small:>7} ms {large:>9} ms {peak:>16.0}");
    }
}
