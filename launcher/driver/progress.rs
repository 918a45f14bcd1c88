//! A bar of the hosts that have answered, for a launch that keeps the user waiting.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

const DELAY: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(200);
const TEMPLATE: &str = "prun: starting hosts [{bar:30}] {pos}/{len} {elapsed}";

#[derive(Default)]
pub struct Progress(Option<(ProgressBar, JoinHandle<()>)>);

impl Progress {
    /// The first count is that of all hosts. At 0 the bar goes, and leaves no trace.
    pub fn show(&mut self, waiting: usize) {
        match (&self.0, waiting as u64) {
            (Some((bar, drawing)), 0) => {
                drawing.abort();
                bar.finish_and_clear();
                self.0 = None;
            }
            (Some((bar, _)), waiting) => {
                bar.set_position(bar.length().unwrap_or(waiting) - waiting)
            }
            (None, hosts @ 1..) if io::stderr().is_terminal() => {
                let style = ProgressStyle::with_template(TEMPLATE)
                    .expect("the template is valid")
                    .progress_chars("=> ");
                let bar = ProgressBar::with_draw_target(Some(hosts), ProgressDrawTarget::hidden())
                    .with_style(style);
                self.0 = Some((bar.clone(), spawn_local(draw(bar))));
            }
            (None, _) => {}
        }
    }
}

async fn draw(bar: ProgressBar) {
    sleep(DELAY).await;
    bar.set_draw_target(ProgressDrawTarget::stderr());
    loop {
        bar.tick();
        sleep(REDRAW).await;
    }
}
