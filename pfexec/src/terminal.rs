//! Terminals in which a person types: a helper's, and the one that prun itself runs in.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::termios::{
    InputFlags, LocalFlags, SetArg, SpecialCharacterIndices as Key, Termios, tcgetattr, tcsetattr,
};
use nix::unistd::Pid;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::children::{Child, Children};
use crate::spawn::{Program, SpawnOptions};
use crate::stdio::{self, TerminalSize};
use crate::tree;

/// The value of a special key that is turned off.
const NO_KEY: u8 = 0;

/// A helper that is talked to, such as gdb. Its errors go where its output goes.
#[derive(Debug)]
pub struct Interactive {
    pub child: Child,
    pub input: Sender,
    pub output: Receiver,
}

/// A terminal emulator, such as xterm.
#[derive(Debug)]
pub struct Window {
    pub child: Child,
    /// What is written here is shown in the window.
    pub screen: Sender,
    pub keys: Receiver,
    /// The emulator's own messages.
    pub errors: Receiver,
}

impl Window {
    /// The descriptor at which the emulator finds the master side of the terminal.
    pub const DESCRIPTOR: i32 = 3;
}

impl Children {
    /// The helper gets a controlling terminal of this size, or else pipes.
    pub fn start_interactive(
        &self,
        program: &Program,
        terminal: Option<TerminalSize>,
    ) -> io::Result<Interactive> {
        let ((input, stdin), (output, stdout)) = match terminal {
            Some(size) => {
                let (ours, theirs) = stdio::terminal_from_child(size)?;
                ((ours.try_clone()?, theirs.try_clone()?), (ours, theirs))
            }
            None => (stdio::pipe_to_child()?, stdio::pipe_from_child()?),
        };
        let descriptors = [(stdin.as_fd(), 0), (stdout.as_fd(), 1), (stdout.as_fd(), 2)];
        let options = SpawnOptions { takes_terminal: terminal.is_some(), ..Default::default() };
        Ok(Interactive {
            input: Sender::from_owned_fd_unchecked(input)?,
            output: Receiver::from_owned_fd_unchecked(output)?,
            child: self.start_program_as_helper(program, &descriptors, options)?,
        })
    }

    pub fn start_window(&self, program: &Program, size: TerminalSize) -> io::Result<Window> {
        let (master, slave) = stdio::terminal(size)?;
        let mut modes = tcgetattr(&slave)?;
        pass_keys(&mut modes, Keys::All);
        tcsetattr(&slave, SetArg::TCSANOW, &modes)?;
        let (slave, (errors, stderr)) = (stdio::nonblocking(slave)?, stdio::pipe_from_child()?);
        let descriptors =
            [(stderr.as_fd(), 1), (stderr.as_fd(), 2), (master.as_fd(), Window::DESCRIPTOR)];
        Ok(Window {
            screen: Sender::from_owned_fd_unchecked(slave.try_clone()?)?,
            keys: Receiver::from_owned_fd_unchecked(slave)?,
            errors: Receiver::from_owned_fd_unchecked(errors)?,
            child: self.start_program_as_helper(program, &descriptors, SpawnOptions::default())?,
        })
    }
}

/// The keys that a terminal hands on without acting on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    All,
    /// Ctrl-\ and Ctrl-Z still send their signals.
    AllButQuitAndSuspend,
}

/// Output is still processed, so that the lines of other ranks look as usual.
fn pass_keys(modes: &mut Termios, keys: Keys) {
    modes.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::IEXTEN);
    modes.local_flags.set(LocalFlags::ISIG, keys == Keys::AllButQuitAndSuspend);
    modes.input_flags.remove(InputFlags::ICRNL | InputFlags::INLCR | InputFlags::IXON);
    for (key, value) in [(Key::VINTR, NO_KEY), (Key::VMIN, 1), (Key::VTIME, 0)] {
        modes.control_chars[key as usize] = value;
    }
}

/// Makes a terminal hand on each key at once, with no echo. Dropping it restores the old modes.
///
/// The modes are changed only while `owner` is in the foreground. At other times they are the shell's.
#[derive(Debug)]
pub struct RawInput {
    terminal: OwnedFd,
    owner: Pid,
    keys: Keys,
    original: Option<Termios>,
}

impl RawInput {
    /// `owner` is the process that the shell has started. Nothing changes before [`Self::apply`].
    pub fn new(terminal: BorrowedFd<'_>, owner: u32, keys: Keys) -> io::Result<Self> {
        let owner = Pid::from_raw(owner as i32);
        Ok(Self { terminal: terminal.try_clone_to_owned()?, owner, keys, original: None })
    }

    /// Call it from time to time, since the shell resets the modes when it stops the job.
    pub fn apply(&mut self) {
        if self.is_in_foreground()
            && let Ok(present) = tcgetattr(&self.terminal)
            && (self.original.is_none() || present.local_flags.contains(LocalFlags::ICANON))
        {
            let mut modes = self.original.get_or_insert(present).clone();
            pass_keys(&mut modes, self.keys);
            _ = tcsetattr(&self.terminal, SetArg::TCSANOW, &modes);
        }
    }

    /// A worker has no controlling terminal, so it cannot use `tcgetpgrp`.
    fn is_in_foreground(&self) -> bool {
        // Field 2 is the process group, and field 5 is the terminal's foreground group.
        tree::with_stat(self.owner, |fields| Some(fields.nth(2)? == fields.nth(2)?)) == Some(true)
    }
}

impl Drop for RawInput {
    fn drop(&mut self) {
        if let Some(modes) = self.original.as_ref().filter(|_| self.is_in_foreground()) {
            _ = tcsetattr(&self.terminal, SetArg::TCSANOW, modes);
        }
    }
}
