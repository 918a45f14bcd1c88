//! A process's stack, through a debugger that the node has.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::time::Duration;

use pfexec::Children;
use protocol::Stack;
use tokio::time::{Instant, timeout_at};

/// The process id follows. The first is much the faster.
const DEBUGGERS: [&[&str]; 2] = [
    &["eu-stack", "-1", "-s", "-p"],
    &["gdb", "-nx", "-batch", "-ex", "set print frame-arguments none", "-ex", "bt 64", "-p"],
];
/// The time for the stacks of all of a run's ranks on the node.
pub const TRACE_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const MAX_FRAMES: usize = 64;

pub async fn trace(pid: u32, children: &Children, deadline: Instant) -> Stack {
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
        let place = words().find_map(|word| {
            let mut parts = word.rsplit('/').next()?.split(':');
            Some(format!(" at {}:{}", parts.next()?, parts.next()?.parse::<u32>().ok()?))
        });
        function_name(frame) + &place.unwrap_or_default()
    };
    let mut frames =
        Vec::from_iter(format!("\n{text}").split("\n#").skip(1).take(MAX_FRAMES).map(describe));
    let is_mpi =
        |frame: &String| frame.to_ascii_uppercase().trim_start_matches('P').starts_with("MPI_");
    frames.dedup_by(|outer, inner| outer == "??" && inner == "??");
    frames.split_off(frames.iter().rposition(is_mpi).unwrap_or(0))
}

/// The name in a frame. A C++ name loses its return type, its template arguments and its parameters.
fn function_name(frame: &str) -> String {
    let mut depth = 0_u32;
    let is_outside_brackets = |letter: &char| {
        depth += u32::from("<([{".contains(*letter));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(u32::from(">)]}".contains(*letter)));
        is_outside
    };
    let line = frame.lines().next().unwrap_or_default().replace("(anonymous namespace)::", "");
    let line = String::from_iter(line.chars().filter(is_outside_brackets));
    let words = line.split_whitespace().skip(1).take_while(|word| !["at", "from"].contains(word));
    let names = words.filter(|word| !word.starts_with("0x") && !["in", "const"].contains(word));
    names.last().unwrap_or("??").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_of_both_debuggers_are_cut_to_names_and_places() {
        let of_eu_stack = "TID 7:
#0  0x00007f01 std::condition_variable::wait(std::unique_lock<std::mutex>&)
#1  0x00007f02 void (anonymous namespace)::run<int, std::pair<int, int> >(int) const [clone .cold]
#2  0x00007f03
#3  0x00007f04
#4  0x00007f05 main
    /src/a.c:12:3";
        assert_eq!(
            functions(of_eu_stack),
            ["std::condition_variable::wait", "run", "??", "main at a.c:12"]
        );
        let of_gdb = "#0  0x00007f01 in poll () from /lib/libc.so.6
#1  step (n=...) at src/a.c:7
#2  0x00007f02 in ?? ()";
        assert_eq!(functions(of_gdb), ["poll", "step at a.c:7", "??"]);
    }
}
