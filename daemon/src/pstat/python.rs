//! The stack of a Python program, through `py-spy`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use pfexec::{Children, run_blocking};
use procfs::process::Process;
use protocol::Stack;
use tokio::time::{Instant, timeout_at};

use super::stacks::{MAX_FRAMES, Subject};

/// `None` if the process is not a Python interpreter.
pub async fn trace(subject: Subject, children: &Children, deadline: Instant) -> Option<Stack> {
    let pid = subject.pid;
    let found = timeout_at(deadline, run_blocking(move || find_py_spy(pid))).await.ok()??;
    let Some(py_spy) = found else { return Some(Err("py-spy is not installed".into())) };
    let arguments = ["dump", "--pid", &pid.to_string()].map(OsString::from);
    let mut command = Vec::from_iter([py_spy.into()].into_iter().chain(arguments));
    // With that option it does not stop the process, so it also reads one that is stuck in the kernel.
    // But then it may not know the ids of threads.
    command.extend((subject.thread() == pid).then(|| "--nonblocking".into()));
    Some(match timeout_at(deadline, children.ask(&command, |_| true)).await {
        Ok(answer) => answer
            .ok()
            .and_then(|text| thread_frames(&text, subject.thread()))
            .ok_or_else(|| "py-spy cannot read it".into()),
        Err(_) => Err("py-spy did not finish in time".into()),
    })
}

/// Removes the interpreter's own frames from a native stack. The innermost of them can be kept.
pub fn cut_at_interpreter(frames: &mut Vec<String>, keeps_innermost: bool) {
    if let Some(index) = frames.iter().position(|it| it.trim_start_matches('_').starts_with("Py")) {
        frames.truncate(index + usize::from(keeps_innermost));
    }
}

/// `None` if the process is not Python, and `Some(None)` if there is no py-spy. It is usually in the
/// rank's virtual environment, which is not on the daemon's `PATH`.
fn find_py_spy(pid: u32) -> Option<Option<PathBuf>> {
    let process = Process::new(pid as i32).ok()?;
    process.exe().ok()?.file_name()?.to_str().filter(|name| name.starts_with("python"))?;
    let command = process.cmdline().unwrap_or_default();
    let places = [
        command.first().and_then(|it| Path::new(it).parent()).map(OsString::from),
        process.environ().ok().and_then(|mut it| it.remove(OsStr::new("PATH"))),
        env::var_os("PATH"),
    ];
    let places = Vec::from_iter(places.into_iter().flatten().filter(|it| !it.is_empty()));
    let search = places.join(OsStr::new(":"));
    Some(pfexec::locate("py-spy".as_ref(), Some(&search), &process.cwd().ok()?).ok())
}

/// py-spy prints `Thread 7 (idle): "MainThread"`, and below that lines such as `    step (a.py:12)`.
/// It does not always know a thread's id or name. The main thread stands in for one that it does not
/// list, such as a thread of OpenMP.
fn thread_frames(text: &str, id: u32) -> Option<Vec<String>> {
    let threads = || text.split("\nThread ").skip(1);
    let wanted = threads().find(|it| it.starts_with(&format!("{id} ")));
    let main = threads().find(|it| it.contains(": \"MainThread\"\n"));
    let lines = wanted.or(main).or(threads().next())?.lines().skip(1);
    let describe = |line: &str| {
        let (name, place) = line.trim().strip_suffix(')')?.split_once(" (")?;
        Some(format!("{name} at {place}"))
    };
    let frames = Vec::from_iter(lines.filter_map(describe).take(MAX_FRAMES));
    (!frames.is_empty()).then_some(frames)
}
