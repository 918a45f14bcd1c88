//! A process's stack, through a debugger that the node has.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;

use pfexec::{Children, run_blocking};
use protocol::Stack;
use tokio::time::{Instant, timeout_at};

use super::refusal;

/// The thread's id follows. The first is much the faster.
const DEBUGGERS: [&[&str]; 2] = [
    &["eu-stack", "-1", "-s", "-p"],
    &["gdb", "-nx", "-batch", "-ex", "set print frame-arguments none", "-ex", "bt 64", "-p"],
];
const NO_DEBUGGER: &str = "neither eu-stack nor gdb is installed; install elfutils or gdb";
pub(super) const MAX_FRAMES: usize = 64;
/// The names of the handlers in `crash_handler.c` start with this.
const HANDLER_PREFIX: &str = "prun_handle_";

/// A process whose stack is wanted.
#[derive(Clone, Copy)]
pub struct Subject {
    pub pid: u32,
    /// The thread that waits in the crash handler. Without one, the main thread is traced.
    pub crashed_thread: Option<u32>,
}

impl Subject {
    pub(super) fn thread(self) -> u32 {
        self.crashed_thread.unwrap_or(self.pid)
    }
}

/// Why no stack can be taken on this node, if that is known without trying. It may block.
pub fn known_obstacle() -> Option<String> {
    let search = env::var_os("PATH");
    let exists =
        |name: &str| pfexec::locate(name.as_ref(), search.as_deref(), Path::new(".")).is_ok();
    match DEBUGGERS.iter().any(|debugger| exists(debugger[0])) {
        true => refusal::by_yama(),
        false => Some(NO_DEBUGGER.into()),
    }
}

pub async fn trace(subject: Subject, children: &Children, deadline: Instant) -> Stack {
    let (thread, has_crashed) = (subject.thread(), subject.crashed_thread.is_some());
    let mut failure = None;
    for debugger in DEBUGGERS {
        if Instant::now() >= deadline {
            return Err("there was no time left for it".into());
        }
        let mut command =
            Vec::from_iter(debugger.iter().map(OsString::from).chain([thread.to_string().into()]));
        // Without this, a crash in an inlined function would show that function's line under its
        // caller's name. gdb needs no option for that.
        command.extend((has_crashed && debugger[0] == "eu-stack").then(|| "-i".into()));
        // With that variable they would fetch symbols from a server.
        let asked = timeout_at(deadline, children.ask(&command, |name| name != "DEBUGINFOD_URLS"));
        let answer = asked.await.map_err(|_| format!("{} did not finish in time", debugger[0]))?;
        match answer.map(|text| functions(&text)) {
            Ok(frames) if frames.is_empty() => {
                failure = Some(format!("{} cannot attach", debugger[0]));
            }
            Ok(frames) if !has_crashed => return Ok(from_mpi_call(frames)),
            Ok(frames) => match from_crash(frames) {
                Some(frames) => return Ok(frames),
                None => failure = Some(format!("{} cannot read this stack", debugger[0])),
            },
            Err(error) if error.kind() != ErrorKind::NotFound => failure = Some(error.to_string()),
            Err(_) => {}
        }
    }
    let failure = failure.ok_or(NO_DEBUGGER)?;
    let refusal = timeout_at(deadline, run_blocking(move || refusal::of_thread(thread))).await;
    Err(refusal.ok().flatten().unwrap_or(failure))
}

/// The functions in `#0  0x7f12 name` and `#1  0x7f34 in name (...) at`, each with the `file:line`
/// that may follow. Addresses are left out, since they differ between equal stacks.
fn functions(text: &str) -> Vec<String> {
    let describe = |frame: &str| {
        let words = || frame.split_whitespace().skip(1);
        let place = words().find_map(|word| {
            let mut parts = word.rsplit('/').next()?.split(':');
            Some(format!(" at {}:{}", parts.next()?, parts.next()?.parse::<u32>().ok()?))
        });
        function_name(frame) + &place.unwrap_or_default()
    };
    format!("\n{text}").split("\n#").skip(1).take(MAX_FRAMES).map(describe).collect()
}

/// Leaves out the inside of an MPI call, since it is chance where a rank spins there.
fn from_mpi_call(mut frames: Vec<String>) -> Vec<String> {
    let is_mpi =
        |frame: &String| frame.to_ascii_uppercase().trim_start_matches('P').starts_with("MPI_");
    frames.dedup_by(|outer, inner| outer == "??" && inner == "??");
    frames.split_off(frames.iter().rposition(is_mpi).unwrap_or(0))
}

/// Leaves out the handlers, and the C library's frames outside `main`.
///
/// The frame after a handler is the kernel's return address. A program's handler that raises the
/// signal again is inside one of ours, so the cut is made at the outermost.
///
/// A stack with no handler has been misread, and gives `None`. eu-stack misreads one if a library is
/// mapped twice side by side, which gfortran's own backtrace can cause.
fn from_crash(mut frames: Vec<String>) -> Option<Vec<String>> {
    let handler = frames.iter().rposition(|it| it.starts_with(HANDLER_PREFIX))?;
    frames.drain(..frames.len().min(handler + 2));
    if let Some(main) = frames.iter().position(|it| it.split(' ').next() == Some("main")) {
        frames.truncate(main + 1);
    }
    frames.dedup_by(|outer, inner| outer == "??" && inner == "??");
    (!frames.is_empty()).then_some(frames)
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
    let name = names.last().unwrap_or("??");
    // gfortran names a contained procedure `name.1`.
    let numbered = name.split_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
    numbered.map_or(name, |(name, _)| name).to_owned()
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
            from_mpi_call(functions(of_eu_stack)),
            ["std::condition_variable::wait", "run", "??", "main at a.c:12"]
        );
        let of_gdb = "#0  0x00007f01 in poll () from /lib/libc.so.6
#1  step (n=...) at src/a.c:7
#2  0x00007f02 in ?? ()";
        assert_eq!(functions(of_gdb), ["poll", "step at a.c:7", "??"]);
    }
}
