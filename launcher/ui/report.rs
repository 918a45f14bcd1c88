//! Where `--report` writes: a file, or standard output.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::sync::Arc;

use crate::head::Account;
use crate::ui::console;
use crate::ui::console::stdio::in_background;
use crate::ui::display::json_report;
pub use crate::ui::display::json_report::UsageRecord;
use crate::ui::message::{Advice, with_path};

pub enum Report {
    /// The file is opened before the job starts, so that a wrong path is found early.
    File(PathBuf, File),
    Stdout,
}

impl Report {
    /// Opens the file. This may block, so it is called before the event loop starts.
    pub fn create(path: PathBuf) -> io::Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self::Stdout);
        }
        let file = console::replace(&path).map_err(|error| with_path(&path, error))?;
        Ok(Self::File(path, file))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(match self {
            Self::File(path, file) => Self::File(path.clone(), file.try_clone()?),
            Self::Stdout => Self::Stdout,
        })
    }

    /// Writes the report on another thread, and calls `done` with the result.
    pub fn write(
        self,
        account: Arc<Account>,
        advice: Advice,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) {
        let work = move || match self {
            Self::File(path, file) => {
                json_report::write(&account, advice, &mut BufWriter::new(file))
                    .map_err(|error| with_path(&path, error))
            }
            Self::Stdout => json_report::write(&account, advice, &mut io::stdout()),
        };
        in_background(work, done)
    }
}
