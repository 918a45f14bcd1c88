//! Running commands as a user types them.

use std::fmt;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{WORK, time_limit};

/// What a command did. Its `Display` is the form for snapshots.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// The lines of output in an order that does not depend on which rank was first.
    pub fn sorted(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// Checks the exit status, and that standard error contains each string in `words`.
    #[track_caller]
    pub fn ended(self, status: i32, words: &[&str]) -> Self {
        assert!(
            self.status == status && words.iter().all(|it| self.stderr.contains(it)),
            "wanted {status} and {words:?}:\n{self}"
        );
        self
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}status {}", self.stdout, self.stderr, self.status)
    }
}

pub fn sh(script: impl AsRef<str>) -> Ran {
    Running::script(script.as_ref()).wait()
}

/// Runs a script that must succeed with nothing on standard error.
#[track_caller]
pub fn ok(script: impl AsRef<str>) -> Ran {
    let ran = sh(&script);
    assert!(ran.status == 0 && ran.stderr.is_empty(), "{}\n{ran}", script.as_ref());
    ran
}

/// All that has come from a stream so far.
pub struct Transcript {
    pieces: Receiver<Vec<u8>>,
    pub text: String,
    /// Where the last match ended.
    seen: usize,
}

impl Transcript {
    pub fn of(mut stream: impl Read + Send + 'static) -> Self {
        let (sender, pieces) = mpsc::channel();
        thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = stream.read(&mut buffer) {
                _ = sender.send(buffer[..length].to_vec());
            }
        });
        Self { pieces, text: String::new(), seen: 0 }
    }

    /// Reads more output. Returns false at the end of the stream.
    fn read_more(&mut self) -> bool {
        match self.pieces.recv_timeout(time_limit()) {
            Ok(piece) => self.text += &String::from_utf8_lossy(&piece),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("stuck after {:?}", self.text),
        }
        true
    }

    /// Waits for the next occurrence of `text`.
    pub fn expect(&mut self, text: &str) {
        while !self.text[self.seen..].contains(text) {
            assert!(self.read_more(), "no {text:?} in {:?}", self.text);
        }
        self.seen += self.text[self.seen..].find(text).unwrap() + text.len();
    }

    fn finish(mut self) -> String {
        while self.read_more() {}
        self.text
    }
}

/// A command that runs in the background, as the leader of a process group.
pub struct Running {
    child: Child,
    pub stdout: Transcript,
    pub stderr: Transcript,
}

impl Running {
    fn script(script: &str) -> Self {
        let mut command = Command::new("bash");
        command.args(["--norc", "-c", script]).current_dir(WORK).process_group(0);
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            stdout: Transcript::of(child.stdout.take().unwrap()),
            stderr: Transcript::of(child.stderr.take().unwrap()),
            child,
        }
    }

    /// The shell runs the command with `exec`, so signals reach the command itself.
    pub fn start(command: impl AsRef<str>) -> Self {
        Self::script(&format!("exec {}", command.as_ref()))
    }

    /// Starts a job, and waits until two ranks have said "ready".
    pub fn ready(command: impl AsRef<str>) -> Self {
        let mut job = Self::start(command);
        job.stdout.expect("ready");
        job.stdout.expect("ready");
        job
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    pub fn wait(mut self) -> Ran {
        let (stdout, stderr) = (self.stdout.finish(), self.stderr.finish());
        let status = self.child.wait().unwrap();
        Ran { status: status.code().unwrap_or_else(|| -status.signal().unwrap()), stdout, stderr }
    }
}
