//! A bar of the hosts that have answered, for a launch that keeps the user waiting.
//!
//! indicatif's own bar needs libm, and loading that library would slow every launch.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use console::Term;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

/// A launch that is faster than this shows no bar.
const DELAY: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const WIDTH: usize = 30;

#[derive(Default)]
pub struct Progress {
    waiting: Rc<Cell<usize>>,
    is_visible: Rc<Cell<bool>>,
    drawing: Option<JoinHandle<()>>,
}

impl Progress {
    /// The first count is that of all hosts. At 0 the bar is erased.
    pub fn show(&mut self, waiting: usize) {
        self.waiting.set(waiting);
        if waiting == 0 {
            self.drawing.take().inspect(|drawing| drawing.abort());
            if self.is_visible.take() {
                _ = Term::stderr().clear_line();
            }
        } else if self.drawing.is_none() && Term::stderr().is_term() {
            self.drawing =
                Some(spawn_local(draw(waiting, self.waiting.clone(), self.is_visible.clone())));
        }
    }
}

async fn draw(hosts: usize, waiting: Rc<Cell<usize>>, is_visible: Rc<Cell<bool>>) {
    let (terminal, began) = (Term::stderr(), Instant::now());
    sleep(DELAY).await;
    is_visible.set(true);
    loop {
        let (answered, seconds) = (hosts - waiting.get(), began.elapsed().as_secs());
        let bar = "=".repeat(answered * WIDTH / hosts) + ">";
        let line = format!("prun: starting hosts [{bar:WIDTH$}] {answered}/{hosts} {seconds}s");
        let line = console::truncate_str(&line, usize::from(terminal.size().1) - 1, "");
        _ = terminal.clear_line().and_then(|()| terminal.write_str(&line));
        sleep(REDRAW_INTERVAL).await;
    }
}
