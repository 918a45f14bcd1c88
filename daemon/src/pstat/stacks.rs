//! A process's stack, through a debugger that the node has.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::time::Duration;

use pfexec::Children;
use tokio::time::{Instant, timeout_at};

/// The process id follows. The first is much the faster.
const DEBUGGERS: [&[&str]; 2] = [
    &["eu-stack", "-1", "-s", "-p"],
    &["gdb", "-nx", "-batch", "-ex", "set print frame-arguments none", "-ex", "bt 64", "-p"],
];
/// The time for the stacks of all of a run's ranks on the node.
pub const TRACE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_FRAMES: usize = 64;

pub async fn trace(
    pid: u32,
    children: &Children,
    deadline: Instant,
) -> Result<Vec<String>, String> {
    let mut reason = "neither eu-stack nor gdb is installed".to_owned();
    for debugger in DEBUGGERS {
        if Instant::now() >= deadline {
            return Err("there was no time left for it".into());
        }
        let command =
            Vec::from_iter(debugger.iter().map(OsString::from).chain([pid.to_string().into()]));
        // With that variable they would fetch symbols from a server.
        let asked = timeout_at(deadline, children.ask(&command, |name| name != "DEBUGINFOD_URLS"));
        let answer = asked.await.map_err(|_| format!("{} did not finish in time", debugger[0]))?;
        match answer.map(|text| functions(&text)) {
            Ok(functions) if !functions.is_empty() => return Ok(functions),
            Ok(_) => reason = format!("{} cannot attach", debugger[0]),
            Err(error) if error.kind() != ErrorKind::NotFound => reason = error.to_string(),
            Err(_) => {}
        }
    }
    Err(reason)
}

/// The functions in `#0  0x7f12 name` and `#1  0x7f34 in name (...) at`, each with the `file:line`
/// that may follow. Addresses differ between equal stacks, and so does where a rank spins inside MPI.
fn functions(text: &str) -> Vec<String> {
    let describe = |frame: &str| {
        let words = || frame.split_whitespace().skip(1);
        let name = words().find(|word| !word.starts_with("0x") && *word != "in").unwrap_or("??");
        let place = words().find_map(|word| {
            let mut parts = word.rsplit('/').next()?.split(':');
            Some(format!(" at {}:{}", parts.next()?, parts.next()?.parse::<u32>().ok()?))
        });
        name.to_owned() + &place.unwrap_or_default()
    };
    let mut frames =
        Vec::from_iter(format!("\n{text}").split("\n#").skip(1).take(MAX_FRAMES).map(describe));
    let is_mpi =
        |frame: &String| frame.to_ascii_uppercase().trim_start_matches('P').starts_with("MPI_");
    frames.split_off(frames.iter().rposition(is_mpi).unwrap_or(0))
}
