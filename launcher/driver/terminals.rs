//! The user's end of the ranks' terminals: prun's own terminal for `--pty`, and windows for `--xterm`.
//!
//! The windows are on the launcher's machine, so the nodes need no display.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use std::{env, io};

use bytes::{Bytes, BytesMut};
use pfexec::stdio::TerminalSize;
use pfexec::{Children, Keys, Program, RawInput, Window};
use protocol::{Problem, Stream, Typed};
use rmaps::{RangeSet, Rank};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, spawn_local};

use crate::head::ClientEvent;
use crate::setup::TerminalUse;

/// How often a terminal's size is read. A worker has no controlling terminal, so it gets no SIGWINCH.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

type Send = Rc<dyn Fn(ClientEvent)>;

pub struct Terminals {
    wanted: TerminalUse,
    /// The process that the shell has started.
    owner: u32,
    children: Children,
    send: Send,
    /// The task that keeps prun's own terminal raw, while the rank of `--pty` runs.
    own: JoinSet<()>,
    /// The output for each window. The head's credit bounds these queues.
    screens: HashMap<Rank, UnboundedSender<Bytes>>,
    windows: JoinSet<()>,
}

impl Terminals {
    pub fn new(wanted: TerminalUse, owner: u32, children: Children, send: Send) -> Self {
        let (screens, windows) = (HashMap::new(), JoinSet::new());
        Self { wanted, owner, children, send, own: JoinSet::new(), screens, windows }
    }

    /// The ranks of a try are starting. Windows stay open from one try to the next.
    pub fn open(&mut self, ranks: &RangeSet) {
        for rank in ranks.iter().map(Rank) {
            if self.wanted == TerminalUse::Own {
                self.open_own(rank);
            } else if !self.screens.contains_key(&rank)
                && let Err(error) = self.open_window(rank)
            {
                return (self.send)(failure(rank, format!("xterm: {error}")));
            }
        }
    }

    /// The rank has ended, so Ctrl-C in prun's own terminal is for the job again.
    pub fn close(&mut self) {
        self.own.abort_all();
    }

    /// Returns false if the rank has no window.
    pub fn show(&self, rank: Rank, bytes: &Bytes) -> bool {
        self.screens.get(&rank).is_some_and(|screen| screen.send(bytes.clone()).is_ok())
    }

    /// Calls `done` once the user has closed the windows that are to stay.
    pub fn finish(&mut self, done: impl FnOnce() + 'static) {
        self.close();
        self.screens.clear();
        let windows = std::mem::take(&mut self.windows);
        spawn_local(async move {
            windows.join_all().await;
            done()
        });
    }

    /// The keys themselves travel as standard input.
    fn open_own(&mut self, rank: Rank) {
        let input = RawInput::new(io::stdin().as_fd(), self.owner, Keys::AllButQuitAndSuspend);
        let (mut input, send) = (input.ok(), self.send.clone());
        let size = move || {
            input.iter_mut().for_each(RawInput::apply);
            TerminalSize::of_user()
        };
        self.own.spawn_local(async move { follow_size(rank, size, &send).await });
    }

    fn open_window(&mut self, rank: Rank) -> io::Result<()> {
        let words =
            ["xterm", "-T", &format!("Rank {rank}"), &format!("-Spts/{}", Window::DESCRIPTOR)];
        let (here, search) = (Path::new("."), env::var_os("PATH").unwrap_or_default());
        let program =
            Program::new("xterm".as_ref(), &words.map(OsString::from), env::vars_os(), here)?;
        let window =
            self.children.start_window(&program.with_search(search), TerminalSize::USUAL)?;
        let (screen, output) = mpsc::unbounded_channel();
        self.screens.insert(rank, screen);
        let stays = self.wanted == TerminalUse::Windows { stay: true };
        self.windows.spawn_local(serve_window(rank, window, output, stays, self.send.clone()));
        Ok(())
    }
}

fn failure(rank: Rank, reason: String) -> ClientEvent {
    ClientEvent::Failed(Problem::NoWindow(rank, reason))
}

async fn follow_size(rank: Rank, mut size: impl FnMut() -> Option<TerminalSize>, send: &Send) {
    let mut known = None;
    loop {
        if let Some(size) = size().filter(|&size| known.replace(size) != Some(size)) {
            send(ClientEvent::Typed(rank, Typed::Resize(size)));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns when the window has closed, or when it has shown all output and need not stay.
async fn serve_window(
    rank: Rank,
    Window { mut child, mut screen, keys, mut errors }: Window,
    mut output: UnboundedReceiver<Bytes>,
    stays: bool,
    send: Send,
) {
    let terminal = keys.as_fd().try_clone_to_owned();
    let mut keys = BufReader::new(keys);
    // xterm first writes a line with its window's id.
    let is_open = matches!(keys.read_until(b'\n', &mut Vec::new()).await, Ok(1..));
    let forward_keys = async {
        let mut piece = BytesMut::new();
        while let Ok(1..) = keys.read_buf(&mut piece).await {
            send(ClientEvent::Typed(rank, Typed::Keys(piece.split().freeze())));
        }
    };
    let mut unwritten = 0;
    let forward_output = async {
        while let Some(bytes) = output.recv().await {
            unwritten = 1;
            _ = screen.write_all(&bytes).await;
            unwritten = 0;
            send(ClientEvent::Printed(Stream::Stdout, Ok(())));
        }
        if stays {
            std::future::pending().await
        }
    };
    let size = || TerminalSize::of(terminal.as_ref().ok()?);
    tokio::select! {
        () = forward_output, if is_open => return,
        () = forward_keys => {}
        () = follow_size(rank, size, &send) => {}
    }
    let is_needed = !output.is_closed();
    output.close();
    (0..unwritten + output.len()).for_each(|_| send(ClientEvent::Printed(Stream::Stdout, Ok(()))));
    let mut text = String::new();
    _ = tokio::join!(child.exit(), errors.read_to_string(&mut text));
    if is_needed {
        let reason = text.lines().next().filter(|_| !is_open).unwrap_or("it was closed");
        send(failure(rank, reason.into()));
    }
}
