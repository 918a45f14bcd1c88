//! The launcher's own standard streams.
//!
//! Their flags are shared with the shell, so prun must not make them non-blocking, and the async
//! runtime cannot wait on them. Each stream has a thread instead, which starts when it is first needed.

use std::io::{self, BufWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use bytes::Bytes;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::unistd;

/// The capacity of a pipe.
const BUFFER_SIZE: usize = 64 << 10;

/// Whether standard output and error lead to the same file.
pub fn is_one_file() -> bool {
    let identity = |file: BorrowedFd<'_>| fstat(file).map(|found| (found.st_dev, found.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}

pub fn buffered<F: AsFd>(file: F) -> BufWriter<Blocking<F>> {
    BufWriter::with_capacity(BUFFER_SIZE, Blocking(file))
}

/// A file whose reads and writes block, even if another process that shares it has made it
/// non-blocking.
pub struct Blocking<F>(pub F);

impl<F: AsFd> Blocking<F> {
    fn retry(
        &self,
        wanted: PollFlags,
        mut call: impl FnMut(BorrowedFd<'_>) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call(self.0.as_fd()) {
                Err(Errno::EAGAIN | Errno::EINTR) => {
                    _ = poll(&mut [PollFd::new(self.0.as_fd(), wanted)], PollTimeout::NONE)
                }
                result => return Ok(result?),
            }
        }
    }
}

impl<F: AsFd> Read for Blocking<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::POLLIN, |file| unistd::read(file, buffer))
    }
}

impl<F: AsFd> Write for Blocking<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::POLLOUT, |file| unistd::write(file, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A thread could not be started. The error holds the request that was meant for it.
#[derive(Debug, thiserror::Error)]
#[error("prun cannot start a thread; ulimit -u or the memory may be too low")]
pub struct NoThread<T>(pub T);

type ThreadBody<T> = Box<dyn FnOnce(Receiver<T>) + Send>;

/// A thread that handles requests in order. It starts when the first request is sent.
pub struct LazyThread<T> {
    requests: Sender<T>,
    unstarted: Option<(ThreadBody<T>, Receiver<T>)>,
}

impl<T: Send + 'static> LazyThread<T> {
    pub fn new(work: impl FnOnce(Receiver<T>) + Send + 'static) -> Self {
        let (requests, receiver) = mpsc::channel();
        Self { requests, unstarted: Some((Box::new(work), receiver)) }
    }

    pub fn send(&mut self, request: T) -> Result<(), NoThread<T>> {
        if let Some((work, receiver)) = self.unstarted.take() {
            // If the thread cannot start, the receiver is dropped. Every `send` then fails and returns
            // its request.
            _ = thread::Builder::new().spawn(|| work(receiver));
        }
        self.requests.send(request).map_err(|unsent| NoThread(unsent.0))
    }
}

/// Calls `work` on a new thread, and then `done` with its result. If no thread can be started, `done`
/// gets an error.
pub fn in_background<Done: FnOnce(io::Result<()>) + Send + 'static>(
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
    done: Done,
) {
    let mut thread = LazyThread::new(|requests: Receiver<Done>| {
        if let Ok(done) = requests.recv() {
            done(work());
        }
    });
    if let Err(error) = thread.send(done) {
        let text = error.to_string();
        error.0(Err(io::Error::other(text)));
    }
}

/// A thread that reads standard input, once for each request. It delivers `None` at end-of-file.
pub fn reader(
    stdin: OwnedFd,
    deliver: impl Fn(io::Result<Option<Bytes>>) + Send + 'static,
) -> LazyThread<()> {
    LazyThread::new(move |requests| {
        let (mut stdin, mut buffer) = (Blocking(stdin), vec![0; BUFFER_SIZE]);
        for () in requests {
            deliver(match stdin.read(&mut buffer) {
                Ok(0) => Ok(None),
                Ok(length) => Ok(Some(Bytes::copy_from_slice(&buffer[..length]))),
                // nohup leaves a descriptor that is not open for reading. That counts as end-of-file.
                Err(error) if error.raw_os_error() == Some(Errno::EBADF as i32) => Ok(None),
                Err(error) => Err(error),
            });
        }
    })
}
