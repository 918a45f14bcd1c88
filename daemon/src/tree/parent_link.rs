//! A daemon's link to its parent: it answers heartbeats, and carries the debug log.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use prm::plm::shell::Channel;
use protocol::{Ascending, Descending, link};
use tokio::task::{JoinHandle, spawn_local};

use super::heartbeat::{Limit, Watchdog};
use super::queue::{Queue, frame};
use crate::debug_log;

/// Lines of the debug log are dropped while this many bytes of them wait for the parent.
const MAX_LOG_BACKLOG: usize = 1 << 20;

pub enum ParentEvent {
    Received(Descending),
    Closed(io::Result<()>),
    /// With the text of the error.
    Silent(String),
}

type FindQueue = Box<dyn Fn() -> Option<Queue> + Send>;

/// What outlasts one link, since a daemon may get a new parent.
pub struct Shared {
    pub limit: Limit,
    /// The queue of the present link. Any thread may write to the log.
    queue: Arc<Mutex<Option<FindQueue>>>,
    is_stopping: Cell<bool>,
    /// An error that the daemon has overcome before it had a log.
    earlier_error: RefCell<Option<io::Error>>,
}

impl Shared {
    pub fn new(limit: Limit, earlier_error: Option<io::Error>) -> Self {
        let earlier_error = earlier_error.into();
        Self { limit, queue: Arc::default(), is_stopping: false.into(), earlier_error }
    }

    /// Tells the parent that the daemon is about to be suspended, or runs again.
    pub fn set_stopping(&self, is_stopping: bool) {
        self.is_stopping.set(is_stopping);
        self.answer_heartbeat();
    }

    fn answer_heartbeat(&self) {
        let answer = Ascending::Heartbeat { is_stopping: self.is_stopping.get() };
        present(&self.queue).inspect(|queue| queue.push(frame(&answer)));
    }

    fn start_log(&self) {
        let queue = self.queue.clone();
        debug_log::start(move |line| {
            present(&queue).is_some_and(|queue| queue.offer(frame(&Ascending::Log(line))))
        });
        log::debug!("the daemon runs as process {}", std::process::id());
        if let Some(error) = self.earlier_error.take() {
            log::debug!("while the daemon joined the tree: {error}");
        }
        // Children that have called already get a heartbeat now, and start their logs too.
        self.limit.send_modify(|_| ());
    }
}

fn present(queue: &Mutex<Option<FindQueue>>) -> Option<Queue> {
    queue.lock().ok()?.as_ref()?()
}

/// Dropping it closes the link at once.
pub struct ParentLink {
    queue: Option<Queue>,
    task: JoinHandle<()>,
}

impl ParentLink {
    pub fn start(
        Channel { reader, writer, .. }: Channel,
        is_socket: bool,
        shared: Rc<Shared>,
        report: impl Fn(ParentEvent) + 'static,
    ) -> Self {
        let (queue, outgoing) = Queue::new(MAX_LOG_BACKLOG);
        _ = shared.queue.lock().map(|mut it| *it = Some(Box::new(queue.downgrade())));
        let task = spawn_local(async move {
            let watchdog = Watchdog::default();
            let receive = |message| {
                watchdog.hear();
                let Descending::Heartbeat { limit, wants_log } = message else {
                    return report(ParentEvent::Received(message));
                };
                shared.limit.send_if_modified(|old| std::mem::replace(old, limit) != limit);
                if wants_log && !debug_log::is_on() {
                    shared.start_log();
                }
                shared.answer_heartbeat();
            };
            let sending = async {
                outgoing.write_to(writer).await?;
                // Closing TCP first could reset it, and lose what is still on its way.
                if is_socket { std::future::pending().await } else { Ok(()) }
            };
            report(tokio::select! {
                sent = sending => ParentEvent::Closed(sent),
                received = link::receive(reader, receive) => ParentEvent::Closed(received),
                silence = watchdog.watch(shared.limit.subscribe(), |_| ()) => ParentEvent::Silent(silence),
            });
        });
        Self { queue: Some(queue), task }
    }

    pub fn send(&self, message: &Ascending) {
        self.queue.iter().for_each(|queue| queue.push(frame(message)));
    }

    /// Closes the link once the parent has all that was sent.
    pub async fn finish(&mut self) {
        self.queue = None;
        _ = (&mut self.task).await;
    }
}

impl Drop for ParentLink {
    fn drop(&mut self) {
        self.task.abort();
    }
}
