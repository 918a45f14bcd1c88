//! The descriptors, limits, signal dispositions and variables that a child should not inherit from prun.

use std::ffi::{CString, OsString};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs, io, ptr};

use nix::libc;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

const LAST_SIGNAL: i32 = 64;

/// The kernel's `struct sigaction`. The handler comes first, and all zeros are the default.
type Disposition = [usize; 4];

#[derive(Debug)]
pub(crate) struct Inheritance {
    open_files: libc::rlimit,
    ignored_signals: Vec<i32>,
}

impl Inheritance {
    /// Records the limit and the signal dispositions that must be reset in children. It also raises our
    /// own limit on open files, and marks our inherited descriptors so that no child gets them.
    pub(crate) fn take_over() -> io::Result<Self> {
        let (soft, hard) = getrlimit(RLIMIT_NOFILE)?;
        // This fails if the hard limit is above the kernel's maximum. The soft limit then stays as it
        // is.
        _ = setrlimit(RLIMIT_NOFILE, hard, hard);
        close_on_exec();
        // With SIGCHLD ignored, the kernel would reap our children, and their statuses would be lost.
        disposition(libc::SIGCHLD, true);
        Ok(Self {
            open_files: libc::rlimit { rlim_cur: soft, rlim_max: hard },
            ignored_signals: (1..=LAST_SIGNAL)
                .filter(|&it| disposition(it, false) == libc::SIG_IGN)
                .collect(),
        })
    }

    pub(crate) fn ignores(&self, signal: i32) -> bool {
        self.ignored_signals.contains(&signal)
    }

    /// Runs in a child that shares our memory, so it only makes system calls.
    pub(crate) fn restore(&self) -> nix::Result<()> {
        for &signal in &self.ignored_signals {
            disposition(signal, true);
        }
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        setrlimit(RLIMIT_NOFILE, self.open_files.rlim_cur, self.open_files.rlim_max)
    }
}

/// Returns a signal's handler. With `reset`, it also restores the default. It makes the system call
/// directly, because glibc's wrapper hides signals 32 and 33, and glibc's `posix_spawn` leaves those
/// two ignored.
fn disposition(signal: i32, reset: bool) -> usize {
    let (default, mut old) = (Disposition::default(), Disposition::default());
    let new = if reset { &raw const default } else { ptr::null() };
    // SAFETY: both pointers are null or point to room for the kernel's structure, and the default
    // disposition runs no code of ours.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<u64>()) };
    old[0]
}

fn open_descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// How many files this process has open, and how many it may have.
pub fn open_files_and_limit() -> (u64, u64) {
    let limit = getrlimit(RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    // Since Linux 6.2 the directory's size is the count. That is much faster than listing it.
    let size = fs::metadata("/proc/self/fd").map_or(0, |directory| directory.len());
    (if size > 0 { size } else { open_descriptors().len() as u64 }, limit)
}

/// Leaves the caller's session, and closes all inherited descriptors but the standard streams.
///
/// To close them, it executes this program again with the same arguments. The new program calls this
/// function too, and that second call returns.
pub fn detach() {
    // `setsid` fails the second time, since we then lead a process group.
    if nix::unistd::setsid().is_ok()
        && close_on_exec()
        && let Ok(program) = env::current_exe()
    {
        _ = Command::new(program).args(env::args_os().skip(1)).exec();
    }
}

/// Marks all descriptors above 2 as close-on-exec. Tells whether any was not marked before.
fn close_on_exec() -> bool {
    // SAFETY: these requests touch no memory, and are harmless on a closed descriptor.
    let mark = |descriptor: &RawFd| unsafe {
        libc::fcntl(*descriptor, libc::F_GETFD) == 0
            && libc::fcntl(*descriptor, libc::F_SETFD, libc::FD_CLOEXEC) == 0
    };
    open_descriptors().into_iter().filter(|&it| it > 2).filter(mark).count() > 0
}

/// Removes a variable from this process's environment, and returns its value. The old bytes are
/// overwritten, since `/proc/PID/environ` would still show them. It fails if another thread runs.
pub fn take_variable(name: &str) -> io::Result<Option<OsString>> {
    let Some(value) = env::var_os(name) else { return Ok(None) };
    let c_name = CString::new(name)?;
    crate::single_thread::ensure_single()?;
    // SAFETY: no other thread uses the environment. The variable is set, so `getenv` points to the
    // bytes of `value`. They are writable and never freed, whether exec or `setenv` put them there.
    unsafe {
        libc::getenv(c_name.as_ptr()).write_bytes(0, value.len());
        env::remove_var(name);
    }
    Ok(Some(value))
}
