//! What a child would inherit from prun, or through prun, but should not.

use std::os::fd::RawFd;
use std::{fs, io, ptr};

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
    /// Notes what children must get back, then raises our own limit on open files and keeps the
    /// descriptors that we were given from reaching any child.
    pub(crate) fn take_over() -> io::Result<Self> {
        let (soft, hard) = getrlimit(RLIMIT_NOFILE)?;
        // A hard limit above the kernel's own is refused. The soft one then has to do.
        _ = setrlimit(RLIMIT_NOFILE, hard, hard);
        for descriptor in open_descriptors().into_iter().filter(|&it| it > 2) {
            // SAFETY: setting this flag touches no memory, and is harmless on a closed number.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        // The kernel would reap our children for us, and lose their statuses.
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

/// Returns a signal's handler, and may reset it. glibc's wrapper hides signals 32 and 33, which
/// its own `posix_spawn` leaves ignored.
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
pub fn open_file_room() -> (u64, u64) {
    let limit = getrlimit(RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    (open_descriptors().len() as u64, limit)
}

/// Leaves the caller's session, and closes all that it handed down but the standard streams. It must
/// be called before anything is opened.
pub fn detach() {
    _ = nix::unistd::setsid();
    for descriptor in open_descriptors().into_iter().filter(|&it| it > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
}
