//! Starting a program through `clone(CLONE_VM | CLONE_VFORK)`.
//!
//! `fork` is slow if the parent has much memory, and `posix_spawn` can set neither limits nor a
//! parent-death signal. The child shares our memory until it calls `execve`. So it must not allocate,
//! and it reports a failure by writing to a variable.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io, ptr};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sched::{CloneFlags, clone};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal::SIGKILL;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, Pid, access, chdir, setpgid, setsid};
use serde::{Deserialize, Serialize};

use crate::affinity::CpuMask;
use crate::hold;
use crate::inheritance::Inheritance;
use crate::limits::Limits;
use crate::memory::MemoryPolicy;

const CHILD_STACK: usize = 16 << 10;
/// What `execvp` searches when there is no `PATH`.
pub const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The point at which starting a program failed. Only the last two are caused by the program itself.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Resources(#[from] io::Error),
    #[error("cannot enter its directory: {}", .0.desc())]
    Directory(Errno),
    #[error("cannot bind it to its CPUs: {}", .0.desc())]
    Binding(Errno),
    #[error("cannot bind its memory to those NUMA nodes: {}", .0.desc())]
    Memory(Errno),
    #[error("cannot find it")]
    NotFound,
    #[error("{}", io::Error::from(*.0))]
    Exec(Errno),
}

impl From<Errno> for StartError {
    fn from(errno: Errno) -> Self {
        Self::Resources(errno.into())
    }
}

/// What differs between two starts of one program, besides variables and descriptors.
#[derive(Clone, Copy, Default)]
pub(crate) struct SpawnOptions<'a> {
    pub cpus: Option<&'a CpuMask>,
    /// The process leads a session, whose controlling terminal is its standard input.
    pub takes_terminal: bool,
    /// The process stops before the program's first instruction, until it gets SIGCONT.
    pub is_held: bool,
}

/// A program that is ready to be started many times.
#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    path: CString,
    /// If this is set, `path` is only a name, which is looked up in this `PATH` when the program starts.
    search: Option<OsString>,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    directory: CString,
    limits: Limits,
    memory: Option<MemoryPolicy>,
    umask: Option<u32>,
    /// The process that made this value. Its descendants may attach a debugger to the program.
    tracer: u32,
}

impl Program {
    /// `command` is the argument list, including `argv[0]`.
    pub fn new(
        path: &Path,
        command: &[impl AsRef<OsStr>],
        environment: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        directory: &Path,
    ) -> io::Result<Self> {
        let text = |text: &OsStr| Ok::<_, io::Error>(CString::new(text.as_bytes())?);
        let environment =
            environment.into_iter().map(|(name, value)| variable(name.as_ref(), value.as_ref()));
        Ok(Self {
            path: text(path.as_os_str())?,
            search: None,
            arguments: command.iter().map(|word| text(word.as_ref())).collect::<Result<_, _>>()?,
            environment: environment.collect::<Result<_, _>>()?,
            directory: text(directory.as_os_str())?,
            limits: Limits::default(),
            memory: None,
            umask: None,
            tracer: std::process::id(),
        })
    }

    pub fn with_search(self, search: OsString) -> Self {
        Self { search: Some(search), ..self }
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    pub fn with_memory(self, memory: Option<MemoryPolicy>) -> Self {
        Self { memory, ..self }
    }

    pub fn with_umask(self, umask: u32) -> Self {
        Self { umask: Some(umask), ..self }
    }

    fn find(&self) -> Result<Cow<'_, CStr>, StartError> {
        let Some(search) = &self.search else { return Ok(Cow::Borrowed(&self.path)) };
        let [name, directory] =
            [&self.path, &self.directory].map(|it| OsStr::from_bytes(it.as_bytes()));
        let path = locate(name, Some(search), directory.as_ref()).map_err(|errno| {
            match (access(&Path::new(directory).join("."), AccessFlags::X_OK), errno) {
                (Err(errno), _) => StartError::Directory(errno),
                (_, Errno::ENOENT | Errno::ENOTDIR) => StartError::NotFound,
                _ => StartError::Exec(errno),
            }
        })?;
        Ok(Cow::Owned(CString::new(path.as_os_str().as_bytes()).map_err(io::Error::from)?))
    }

    /// Starts the program as the leader of a new process group. Each descriptor is copied to the
    /// number beside it. The calling thread must outlive the child, and sleeps until the child has
    /// entered its directory and executed.
    pub(crate) fn spawn(
        &self,
        more_environment: &[CString],
        descriptors: &[(BorrowedFd<'_>, RawFd)],
        SpawnOptions { cpus, takes_terminal, is_held }: SpawnOptions<'_>,
        inheritance: &Inheritance,
    ) -> Result<Pid, StartError> {
        let (path, arguments) = (self.find()?, pointers(&self.arguments));
        let environment = pointers(self.environment.iter().chain(more_environment));
        // A descriptor must not be overwritten before it has been copied.
        let above = descriptors.iter().map(|&(_, target)| target + 1).max().unwrap_or(0);
        let set_aside = |&(source, target): &(BorrowedFd<'_>, RawFd)| {
            let is_in_the_way = descriptors.iter().any(|&(_, target)| target == source.as_raw_fd());
            let copy = is_in_the_way
                .then(|| fcntl(source, FcntlArg::F_DUPFD_CLOEXEC(above)))
                .transpose()?;
            // SAFETY: the copy is new, so nothing else owns it.
            Ok((
                copy.unwrap_or(source.as_raw_fd()),
                target,
                copy.map(|it| unsafe { OwnedFd::from_raw_fd(it) }),
            ))
        };
        let descriptors = descriptors.iter().map(set_aside).collect::<nix::Result<Vec<_>>>()?;
        let become_program = || -> Result<Infallible, StartError> {
            match takes_terminal {
                true => _ = setsid()?,
                false => setpgid(Pid::from_raw(0), Pid::from_raw(0))?,
            }
            set_pdeathsig(SIGKILL)?;
            // Under Yama, this lets the debuggers that we start attach, and no others.
            // SAFETY: this request takes a number.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(self.tracer)) };
            for &(source, target, _) in &descriptors {
                // SAFETY: the child has its own table of descriptors, so no owner is disturbed.
                Errno::result(unsafe { libc::dup2(source, target) })?;
            }
            if takes_terminal {
                // SAFETY: this request takes a number.
                Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
            }
            inheritance.restore()?;
            chdir(self.directory.as_c_str()).map_err(StartError::Directory)?;
            if let Some(mask) = self.umask {
                umask(Mode::from_bits_truncate(mask));
            }
            self.limits.raise()?;
            if let Some(cpus) = cpus {
                cpus.bind().map_err(StartError::Binding)?;
            }
            if let Some(memory) = &self.memory {
                memory.apply().map_err(StartError::Memory)?;
            }
            if is_held {
                hold::stop_after_exec()?;
            }
            // SAFETY: both lists end in null, and point to strings that `self` and the caller hold.
            unsafe { libc::execve(path.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
            Err(StartError::Exec(Errno::last()))
        };

        let mut failure = None;
        let child = Box::new(|| {
            failure = become_program().err();
            127
        });
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: this thread sleeps until the child has executed or ended. The child makes only
        // system calls, on a stack of its own that is ample for them.
        let pid = unsafe { clone(child, &mut [0; CHILD_STACK], flags, Some(libc::SIGCHLD)) }?;
        if is_held && failure.is_none() {
            hold::wait_until_stopped(pid);
        }
        failure.map_or(Ok(pid), Err)
    }
}

fn pointers<'a>(strings: impl IntoIterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.into_iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// Builds the environment entry `NAME=VALUE`.
pub fn variable(name: &OsStr, value: &OsStr) -> io::Result<CString> {
    Ok(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?)
}

/// Finds a program as a shell in `directory` would, with `search` as its `PATH`.
pub fn locate(name: &OsStr, search: Option<&OsStr>, directory: &Path) -> Result<PathBuf, Errno> {
    let runnable = |path: &Path| match access(path, AccessFlags::X_OK) {
        Ok(()) if path.is_dir() => Err(Errno::EISDIR),
        result => result,
    };
    if name.as_bytes().contains(&b'/') {
        let path = directory.join(name);
        return runnable(&path).map(|()| path);
    }
    let mut reason = Errno::ENOENT;
    for folder in env::split_paths(search.unwrap_or(DEFAULT_PATH.as_ref())) {
        let path = directory.join(folder).join(name);
        match runnable(&path) {
            Ok(()) => return Ok(path),
            Err(errno @ Errno::EACCES) if path.is_file() => reason = errno,
            Err(_) => {}
        }
    }
    Err(reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_its_cause() {
        let failure = |path: &str, directory: &str, cpus| {
            let program = Program::new(path.as_ref(), &["x"], env::vars_os(), directory.as_ref());
            let options = SpawnOptions { cpus, ..SpawnOptions::default() };
            program
                .unwrap()
                .spawn(&[], &[], options, &Inheritance::take_over().unwrap())
                .unwrap_err()
        };
        let no_cpu = CpuMask::of(&[]);
        assert!(matches!(failure("/absent", "/", None), StartError::Exec(Errno::ENOENT)));
        assert!(matches!(failure("/bin/true", "/absent", None), StartError::Directory(_)));
        assert!(matches!(failure("/bin/true", "/", Some(&no_cpu)), StartError::Binding(_)));
    }
}
