//! Channels for a child's standard streams. Our end never blocks; the child's end does.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::libc;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe::{Receiver, Sender};

pub(crate) static PTY: mca::Param<bool> =
    mca::Param::new("pfexec_linux_pty", "true", "Whether ranks write to a terminal when prun does");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    rows: u16,
    columns: u16,
}

impl TerminalSize {
    pub const USUAL: Self = Self { rows: 24, columns: 80 };

    /// The size of the terminals that ranks write to, if they are to have any.
    pub fn for_ranks(settings: &mca::Settings) -> Result<Option<Self>, mca::Error> {
        let wanted = cfg!(feature = "pty") && settings.get(&PTY)?.value;
        Ok(Self::of(io::stdout()).filter(|_| wanted))
    }

    /// The size of the terminal in which the user types, or else reads.
    pub fn of_user() -> Option<Self> {
        Self::of(io::stdin()).or_else(|| Self::of(io::stdout()))
    }

    /// Resizes a terminal. The kernel sends SIGWINCH to its foreground processes.
    pub fn apply(self, terminal: impl AsFd) -> nix::Result<()> {
        let size =
            libc::winsize { ws_row: self.rows, ws_col: self.columns, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = terminal.as_fd().as_raw_fd();
        // SAFETY: this request reads one `winsize`.
        Errno::result(unsafe { libc::ioctl(terminal, libc::TIOCSWINSZ, &raw const size) }).map(drop)
    }

    /// `None` if `file` is not a terminal.
    pub fn of(file: impl AsFd) -> Option<Self> {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: this request writes one `winsize`.
        let result =
            unsafe { libc::ioctl(file.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) };
        (result == 0).then_some(Self { rows: size.ws_row, columns: size.ws_col })
    }
}

/// Our end of a channel, and the child's end.
pub(crate) type Ends = (OwnedFd, OwnedFd);

pub(crate) fn pipe_to_child() -> io::Result<Ends> {
    let (theirs, ours) = io::pipe()?;
    Ok((nonblocking(ours.into())?, theirs.into()))
}

pub(crate) fn pipe_from_child() -> io::Result<Ends> {
    let (ours, theirs) = io::pipe()?;
    Ok((nonblocking(ours.into())?, theirs.into()))
}

/// The master and the slave side of a new pseudo-terminal.
pub(crate) fn terminal(size: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let master = posix_openpt(flags | OFlag::O_NONBLOCK)?;
    grantpt(&master)?;
    unlockpt(&master)?;
    let slave = open(ptsname_r(&master)?.as_str(), flags, Mode::empty())?;
    size.apply(&slave)?;
    Ok((master.into(), slave))
}

/// A pseudo-terminal that passes output unchanged. Reading it ends with EIO, not end-of-file.
pub(crate) fn terminal_from_child(size: TerminalSize) -> io::Result<Ends> {
    let (ours, theirs) = terminal(size)?;
    let mut modes = tcgetattr(&theirs)?;
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&theirs, SetArg::TCSANOW, &modes)?;
    Ok((ours, theirs))
}

/// Our own standard input and output as non-blocking pipes. This is only for a daemon, which does not
/// share them with another process.
pub fn own_streams() -> io::Result<(Receiver, Sender)> {
    let input = nonblocking(io::stdin().as_fd().try_clone_to_owned()?)?;
    let output = nonblocking(io::stdout().as_fd().try_clone_to_owned()?)?;
    Ok((Receiver::from_owned_fd_unchecked(input)?, Sender::from_owned_fd_unchecked(output)?))
}

pub(crate) fn nonblocking(file: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(file)
}
