//! The private memory of prun's processes on the head, while a gigabyte of output passes.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use crate::common::{PRUN, is_wanted, worker_of};

const GIGABYTE: usize = 1 << 30;
/// Memory is sampled each time that this much more has been read.
const STRIDE: usize = 256 << 10;

pub fn report() {
    if !is_wanted("memory") {
        return;
    }
    println!("\n{:<40} {:>16}", "memory, 1 GiB of output from 4 ranks", "peak private MB");
    for (place, option) in [("local", "head:4"), ("over ssh", "n[1-4]")] {
        for (shape, source) in [("short lines", "yes 0123456789"), ("no newline", "cat /dev/zero")]
        {
            let script = format!("{source} | head -c {}", GIGABYTE / 4);
            let peak = peak_kilobytes(Command::new(PRUN).args(["-H", option, "sh", "-c", &script]));
            println!("  {:<38} {:>16.1}", format!("{place}, {shape}"), peak as f64 * 1024.0 / 1e6);
        }
    }
}

fn peak_kilobytes(command: &mut Command) -> u64 {
    let mut guard = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut buffer) = (guard.stdout.take().unwrap(), vec![0; STRIDE]);
    let mut peak = 0;
    for _ in 0..GIGABYTE / STRIDE {
        output.read_exact(&mut buffer).unwrap();
        peak = peak.max(
            private_kilobytes(&guard.id().to_string()) + private_kilobytes(&worker_of(guard.id())),
        );
    }
    assert!(guard.wait().unwrap().success());
    peak
}

/// Clean pages of the binary count too, if only this process has touched them.
fn private_kilobytes(pid: &str) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let private = rollup.lines().filter(|line| line.starts_with("Private_"));
    private.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
}
