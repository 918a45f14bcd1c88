//! A bar for a launch that keeps the user waiting: the hosts that have answered, or the files that
//! have been sent.
//!
//! indicatif's own bar needs libm, and loading that library would slow every launch.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use console::Term;
use indicatif::HumanBytes;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

/// A wait that is shorter than this shows no bar.
const DELAY: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const WIDTH: usize = 30;

/// How much is done, and the total.
type Counts = (u64, u64);

#[derive(Default)]
pub struct Progress {
    counts: Rc<Cell<Counts>>,
    is_visible: Rc<Cell<bool>>,
    drawing: Option<JoinHandle<()>>,
}

impl Progress {
    /// Takes the count of hosts that have not answered. The first is that of all hosts. At 0 the bar is erased.
    pub fn show(&mut self, waiting: usize) {
        let (waiting, (_, hosts)) = (waiting as u64, self.counts.get());
        let hosts = hosts.max(waiting);
        self.update((waiting > 0).then_some((hosts - waiting, hosts)), |counts @ (done, hosts)| {
            format!("starting hosts {} {done}/{hosts}", bar(counts))
        });
    }

    /// The total is 0 while it is not known. `None` erases the bar.
    pub fn show_bytes(&mut self, bytes: Option<Counts>) {
        self.update(bytes, |counts @ (done, total)| match total {
            0 => "reading the files to send".into(),
            _ => {
                format!("sending files {} {}/{}", bar(counts), HumanBytes(done), HumanBytes(total))
            }
        });
    }

    fn update(&mut self, counts: Option<Counts>, text: fn(Counts) -> String) {
        self.counts.set(counts.unwrap_or_default());
        if counts.is_none() {
            self.drawing.take().inspect(|drawing| drawing.abort());
            if self.is_visible.take() {
                _ = Term::stderr().clear_line();
            }
        } else if self.drawing.is_none() && Term::stderr().is_term() {
            self.drawing =
                Some(spawn_local(draw(text, self.counts.clone(), self.is_visible.clone())));
        }
    }
}

fn bar((done, total): Counts) -> String {
    let bar = "=".repeat((done * WIDTH as u64 / total) as usize) + ">";
    format!("[{bar:WIDTH$.WIDTH$}]")
}

async fn draw(text: fn(Counts) -> String, counts: Rc<Cell<Counts>>, is_visible: Rc<Cell<bool>>) {
    let (terminal, began) = (Term::stderr(), Instant::now());
    sleep(DELAY).await;
    is_visible.set(true);
    loop {
        let line = format!("prun: {} {}s", text(counts.get()), began.elapsed().as_secs());
        let line = console::truncate_str(&line, usize::from(terminal.size().1) - 1, "");
        _ = terminal.clear_line().and_then(|()| terminal.write_str(&line));
        sleep(REDRAW_INTERVAL).await;
    }
}
