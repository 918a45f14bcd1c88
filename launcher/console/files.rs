//! Output in files of the ranks' own. They are written on the launcher's machine.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use daemon::plan::Plan;
use daemon::protocol::{Output, Stream};

use super::Style;
use super::pattern::Author;
use super::screen::Screen;

/// So that a large job needs no more descriptors than a small one.
const MOST_OPEN: usize = 32;

pub fn create(style: &Style, plan: &Plan) -> io::Result<()> {
    for stream in [Stream::Stdout, Stream::Stderr] {
        let paths = plan
            .layout
            .seats()
            .map_while(|seat| path(style, Author { plan, rank: seat.rank, stream, pid: 0 }));
        for path in paths {
            let made =
                path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
            made.map_err(|error| about(&path, error))?;
        }
    }
    Ok(())
}

fn path(style: &Style, author: Author<'_>) -> Option<PathBuf> {
    let pattern = style.files[author.stream as usize].as_ref()?;
    Some(OsString::from_vec(pattern.fill(author)).into())
}

fn about(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", path.display()))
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
            .map_err(|error| about(&path, error))?;
        if self.open.len() == MOST_OPEN {
            self.open.clear();
        }
        self.open.insert(path, file);
        Ok(())
    }
}
