//! A run's changes to files. They are made in order, on another thread.

use std::cell::Cell;
use std::rc::Rc;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::spawn_local;

enum Task {
    Blocking(Box<dyn FnOnce() + Send>),
    Local(Box<dyn FnOnce()>),
}

pub(super) struct FileQueue {
    tasks: UnboundedSender<Task>,
    unfinished: Rc<Cell<usize>>,
}

impl FileQueue {
    pub fn new() -> Self {
        let (tasks, mut queue) = mpsc::unbounded_channel();
        let unfinished = Rc::new(Cell::new(0));
        let count = unfinished.clone();
        spawn_local(async move {
            while let Some(task) = queue.recv().await {
                match task {
                    Task::Blocking(work) => pfexec::run_blocking(work).await,
                    Task::Local(work) => work(),
                }
                count.update(|it| it - 1);
            }
        });
        Self { tasks, unfinished }
    }

    pub fn push(&self, work: impl FnOnce() + Send + 'static) {
        self.add(Task::Blocking(Box::new(work)));
    }

    /// Calls `work` on this thread, once all earlier changes have been made.
    pub fn then(&self, work: impl FnOnce() + 'static) {
        if self.unfinished.get() == 0 { work() } else { self.add(Task::Local(Box::new(work))) }
    }

    fn add(&self, task: Task) {
        self.unfinished.update(|it| it + 1);
        _ = self.tasks.send(task);
    }
}
