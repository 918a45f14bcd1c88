//! The helper process that owns TM.
//!
//! TM is the task manager of PBS. Its library has no descriptor to wait on, uses global state
//! without locks, and lets child processes inherit its socket. So it runs in a separate process.
//! That process reads the ticket (the launcher's address and secret) on standard input and starts
//! the daemons. It reports failed daemons on standard error, and ends the others when its input
//! closes.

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
/// The pause between polls while requests are pending. `IDLE_PAUSE_MS` applies once all daemons
/// run.
const BUSY_PAUSE_MS: u8 = 2;
const IDLE_PAUSE_MS: u8 = 50;
/// How long to wait for the final signals to be delivered.
const KILL_TIMEOUT: Duration = Duration::from_millis(300);

pub(super) fn loads(library: &OsStr) -> bool {
    // SAFETY: loading these libraries runs nothing that matters, and no function is called.
    unsafe { Tm::new(library) }.is_ok()
}

/// Finds the host in one of this helper's error lines.
pub(super) fn parse_failure(line: &str) -> Option<(&str, &str)> {
    Some((line.strip_prefix("the task on ")?.split_once(' ')?.0, line))
}

/// The library writes to `id` and `status` during a later poll, so a task is never moved or freed.
struct Task {
    host: String,
    id: *mut tm_task_id,
    status: *mut c_int,
}

enum Request {
    Spawn(Task),
    Exit(Task),
    Kill,
}

struct Session {
    tm: Tm,
    /// Events finish in any order.
    pending: HashMap<tm_event_t, Request>,
}

/// `arguments` are the library, the path of prun, and `NODE_ID:HOST` for each daemon.
pub fn spawn_daemons(arguments: &[OsString]) -> io::Result<()> {
    let [library, prun, nodes @ ..] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let mut ticket = String::new();
    io::stdin().read_line(&mut ticket)?;
    // The task gets only this variable. Our own environment would overwrite the variables that
    // identify the task.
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
        self.pending.insert(event, Request::Spawn(task));
        Ok(())
    }

    /// Handles the events that have finished. Returns whether a spawn or a kill is still pending.
    fn collect(&mut self) -> io::Result<bool> {
        while !self.pending.is_empty() {
            let (mut event, mut error) = (0, 0);
            // SAFETY: both places are valid during the call, and so are those of pending events.
            check("tm_poll", unsafe { self.tm.tm_poll(0, &raw mut event, 0, &raw mut error) })?;
            match (self.pending.remove(&event), error) {
                (None, _) => break,
                (Some(Request::Kill), _) => {}
                // The spawn succeeds even if the program cannot be executed. Only the exit status
                // from `tm_obit` shows that.
                (Some(Request::Spawn(task)), 0) => {
                    // SAFETY: the id has been written, and `task.status` stays valid for good.
                    check("tm_obit", unsafe {
                        self.tm.tm_obit(*task.id, task.status, &raw mut event)
                    })?;
                    self.pending.insert(event, Request::Exit(task));
                }
                // SAFETY: the status has been written.
                (Some(Request::Exit(task)), 0) => match unsafe { *task.status } {
                    0 => {}
                    254 => {
                        eprintln!("the task on {} could not execute prun (status 254)", task.host)
                    }
                    status @ 257.. => {
                        eprintln!("the task on {} was killed by signal {}", task.host, status - 256)
                    }
                    status => eprintln!("the task on {} exited with status {status}", task.host),
                },
                (Some(Request::Spawn(task) | Request::Exit(task)), error) => {
                    eprintln!("the task on {} failed with TM error {error}", task.host);
                }
            }
        }
        Ok(self.pending.values().any(|request| !matches!(request, Request::Exit(_))))
    }

    /// Ends the daemons that never connected. The others end by themselves when their link closes.
    fn end_tasks(&mut self) -> io::Result<()> {
        let start = Instant::now();
        let wait_for_requests = |this: &mut Self| {
            while this.collect()? && start.elapsed() < KILL_TIMEOUT {
                thread::sleep(Duration::from_millis(BUSY_PAUSE_MS.into()));
            }
            io::Result::Ok(())
        };
        wait_for_requests(self)?;
        for request in mem::take(&mut self.pending).into_values() {
            let (Request::Exit(task), mut event) = (request, 0) else { continue };
            // SAFETY: the id has been written, and the event is written during the call.
            check("tm_kill", unsafe { self.tm.tm_kill(*task.id, SIGTERM, &raw mut event) })?;
            self.pending.insert(event, Request::Kill);
        }
        wait_for_requests(self)?;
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
