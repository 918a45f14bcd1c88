//! Output in files of the ranks' own. They are written on the launcher's machine.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use daemon::plan::Plan;
use daemon::protocol::{Output, Stream};
use rmaps::Seat;

use super::Style;
use super::pattern::Author;
use super::screen::Screen;
use crate::message::naming;

/// So that a large job needs no more descriptors than a small one.
const MOST_OPEN: usize = 32;

/// Makes a job's files, empty. Those that are among the `made` belong to an earlier job too, and stay.
pub fn create(style: &Style, plan: &Plan, made: &mut HashSet<PathBuf>) -> io::Result<()> {
    for stream in [Stream::Stdout, Stream::Stderr] {
        let author = |seat: Seat| Author { plan, rank: seat.rank, stream, pid: 0 };
        let paths = plan.layout.seats().map_while(|seat| path(style, author(seat)));
        for path in paths.filter(|path| made.insert(path.clone())) {
            let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
            directory.and_then(|()| File::create(&path)).map_err(|error| naming(&path, error))?;
        }
    }
    Ok(())
}

fn path(style: &Style, author: Author<'_>) -> Option<PathBuf> {
    let pattern = style.files[author.stream as usize].as_ref()?;
    Some(OsString::from_vec(pattern.fill(author)).into())
}

pub struct Files<'a> {
    style: &'a Style,
    screens: HashMap<PathBuf, Screen<'a>>,
    open: HashMap<PathBuf, File>,
}

impl<'a> Files<'a> {
    pub fn new(style: &'a Style) -> Self {
        Self { style, screens: HashMap::new(), open: HashMap::new() }
    }

    pub fn write(&mut self, output: &Output, plan: &Plan) -> io::Result<()> {
        let Some(path) = path(self.style, Author::of(output, plan)) else { return Ok(()) };
        // In one write, since the other stream may go to the same file.
        let mut bytes = Vec::new();
        self.screens
            .entry(path.clone())
            .or_insert_with(|| Screen::new(self.style))
            .write(output, plan, &mut bytes)?;
        let file = self
            .open
            .remove(&path)
            .map_or_else(|| File::options().create(true).append(true).open(&path), Ok);
        let file = file
            .and_then(|mut file| file.write_all(&bytes).map(|()| file))
            .map_err(|error| naming(&path, error))?;
        if self.open.len() == MOST_OPEN {
            self.open.clear();
        }
        self.open.insert(path, file);
        Ok(())
    }
}
