//! The helper process that owns TM.
//!
//! TM has no descriptor to wait on, keeps unlocked globals, and leaves its socket to children. So
//! it gets a process that does nothing else. That reads the ticket on standard input, starts the
//! daemons, reports those that fail on standard error, and ends the rest when its input closes.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use nix::libc::SIGTERM;
use nix::poll::{PollFd, PollFlags, poll};

use self::bindings::{Tm, tm_event_t, tm_task_id};
use crate::plm::starter::{CALL_ARGUMENT, TICKET_VARIABLE};

#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    non_camel_case_types,
    unsafe_op_in_unsafe_fn
)]
mod bindings {
    include!("../../../bindings/tm.rs");
}

pub const HELPER_ARGUMENT: &str = "--tm-spawn";
/// The pause between polls while requests are on their way, and while daemons just run.
const BUSY_PAUSE_MS: u8 = 2;
const IDLE_PAUSE_MS: u8 = 50;
/// How long the last signals get to be delivered.
const KILL_TIMEOUT: Duration = Duration::from_millis(300);

pub(super) fn loads(library: &OsStr) -> bool {
    // SAFETY: loading these libraries runs nothing that matters, and no function is called.
    unsafe { Tm::new(library) }.is_ok()
}

/// The host in one of this helper's complaints.
pub(super) fn blames(line: &str) -> Option<(&str, &str)> {
    Some((line.strip_prefix("the task on ")?.split_once(' ')?.0, line))
}

/// The library writes to `id` and `status` during a later poll, so a task is never moved or freed.
struct Task {
    host: String,
    id: *mut tm_task_id,
    status: *mut c_int,
}

enum Awaited {
    Spawn(Task),
    Obituary(Task),
    Kill,
}

struct Session {
    tm: Tm,
    /// Events finish in any order.
    pending: HashMap<tm_event_t, Awaited>,
}

/// `arguments` are the library, the path of prun, and `NODE_ID:HOST` for each daemon.
pub fn spawn_daemons(arguments: &[OsString]) -> io::Result<()> {
    let [library, prun, nodes @ ..] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let mut ticket = String::new();
    io::stdin().read_line(&mut ticket)?;
    // Our own environment would overwrite the task's identity, so it gets only this.
    let ticket = CString::new(format!("{TICKET_VARIABLE}={}", ticket.trim()))?;

    let mut session = Session::open(library)?;
    for node in nodes {
        let parsed = node
            .to_str()
            .and_then(|node| node.split_once(':'))
            .and_then(|(id, host)| Some((id.parse().ok()?, host)));
        let (id, host) = parsed.ok_or(io::ErrorKind::InvalidInput)?;
        let command =
            [prun.as_bytes(), CALL_ARGUMENT.as_bytes(), host.as_bytes()].map(CString::new);
        session.spawn(id, host, &command.into_iter().collect::<Result<Vec<_>, _>>()?, &ticket)?;
    }
    while !session.pending.is_empty() {
        let is_starting = session.collect()?;
        let pause = if is_starting { BUSY_PAUSE_MS } else { IDLE_PAUSE_MS };
        if poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::POLLIN)], pause)? > 0 {
            session.end_tasks()?;
        }
    }
    // SAFETY: it takes no argument.
    check("tm_finalize", unsafe { session.tm.tm_finalize() })
}

impl Session {
    fn open(library: &OsStr) -> io::Result<Self> {
        // SAFETY: OpenPBS and Torque agree on the bound signatures, and all zeros are valid roots.
        unsafe {
            let tm = Tm::new(library).map_err(io::Error::other)?;
            check("tm_init", tm.tm_init(ptr::null_mut(), &mut mem::zeroed()))?;
            Ok(Self { tm, pending: HashMap::new() })
        }
    }

    fn spawn(
        &mut self,
        node: c_int,
        host: &str,
        command: &[CString],
        variable: &CString,
    ) -> io::Result<()> {
        let task = Task {
            host: host.to_owned(),
            id: Box::into_raw(Box::new(0)),
            status: Box::into_raw(Box::new(0)),
        };
        let mut argv: Vec<*mut c_char> =
            command.iter().map(|word| word.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect();
        let (mut envp, mut event) = ([variable.as_ptr().cast_mut(), ptr::null_mut()], 0);
        // SAFETY: both lists end in null and are only read, and `task.id` stays valid for good.
        let code = unsafe {
            self.tm.tm_spawn(
                command.len() as c_int,
                argv.as_mut_ptr(),
                envp.as_mut_ptr(),
                node,
                task.id,
                &raw mut event,
            )
        };
        check("tm_spawn", code)?;
        self.pending.insert(event, Awaited::Spawn(task));
        Ok(())
    }

    /// Handles the events that have finished, and tells whether more than obituaries are awaited.
    fn collect(&mut self) -> io::Result<bool> {
        while !self.pending.is_empty() {
            let (mut event, mut error) = (0, 0);
            // SAFETY: both places are valid during the call, and so are those of pending events.
            check("tm_poll", unsafe { self.tm.tm_poll(0, &raw mut event, 0, &raw mut error) })?;
            match (self.pending.remove(&event), error) {
                (None, _) => break,
                (Some(Awaited::Kill), _) => {}
                // A program that cannot be executed spawns well. Only its obituary tells.
                (Some(Awaited::Spawn(task)), 0) => {
                    // SAFETY: the id has been written, and `task.status` stays valid for good.
                    check("tm_obit", unsafe {
                        self.tm.tm_obit(*task.id, task.status, &raw mut event)
                    })?;
                    self.pending.insert(event, Awaited::Obituary(task));
                }
                // SAFETY: the status has been written.
                (Some(Awaited::Obituary(task)), 0) => match unsafe { *task.status } {
                    0 => {}
                    254 => {
                        eprintln!("the task on {} could not execute prun (status 254)", task.host)
                    }
                    status @ 257.. => {
                        eprintln!("the task on {} was killed by signal {}", task.host, status - 256)
                    }
                    status => eprintln!("the task on {} exited with status {status}", task.host),
                },
                (Some(Awaited::Spawn(task) | Awaited::Obituary(task)), error) => {
                    eprintln!("the task on {} failed with TM error {error}", task.host);
                }
            }
        }
        Ok(self.pending.values().any(|awaited| !matches!(awaited, Awaited::Obituary(_))))
    }

    /// A daemon ends when its link closes. This is for those that never got one.
    fn end_tasks(&mut self) -> io::Result<()> {
        let start = Instant::now();
        let settle = |this: &mut Self| {
            while this.collect()? && start.elapsed() < KILL_TIMEOUT {
                thread::sleep(Duration::from_millis(BUSY_PAUSE_MS.into()));
            }
            io::Result::Ok(())
        };
        settle(self)?;
        for awaited in mem::take(&mut self.pending).into_values() {
            let (Awaited::Obituary(task), mut event) = (awaited, 0) else { continue };
            // SAFETY: the id has been written, and the event is written during the call.
            check("tm_kill", unsafe { self.tm.tm_kill(*task.id, SIGTERM, &raw mut event) })?;
            self.pending.insert(event, Awaited::Kill);
        }
        settle(self)?;
        self.pending.clear();
        Ok(())
    }
}

fn check(call: &str, code: c_int) -> io::Result<()> {
    let meaning = match code {
        0 => return Ok(()),
        17000 | 17002 => ": the node's PBS daemon cannot be reached",
        17005 => {
            ": one of PBS_JOBID, PBS_JOBCOOKIE, PBS_NODENUM, PBS_TASKNUM and PBS_MOMPORT is missing"
        }
        17006 => ": there is no such node or task",
        _ => "",
    };
    Err(io::Error::other(format!("{call} failed with TM error {code}{meaning}")))
}
