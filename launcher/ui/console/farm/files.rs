//! The files that tasks' output goes to. A file is made when its first output comes, and no file is
//! ever emptied, so a resumed farm keeps what earlier runs wrote.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::head::{TaskOutput, TryId};
use crate::ui::console::Style;
use crate::ui::console::files::OpenFiles;
use crate::ui::console::line_writer::LineWriter;
use crate::ui::console::pattern::OutputSource;
use crate::ui::message::with_path;

pub struct TaskFiles<'a> {
    style: &'a Style,
    running: HashMap<TryId, TryFiles<'a>>,
    /// The files of patterns that do not name the task. All tasks append to them.
    shared: Files<'a>,
    open: OpenFiles,
}

/// For each name that was asked for, the file's real name and its writer.
type Files<'a> = HashMap<PathBuf, (PathBuf, LineWriter<'a>)>;

#[derive(Default)]
struct TryFiles<'a> {
    /// The try's own directory below that of `--output-filename`.
    directory: Option<PathBuf>,
    files: Files<'a>,
}

impl<'a> TaskFiles<'a> {
    pub fn new(style: &'a Style) -> Self {
        Self { style, running: HashMap::new(), shared: Files::new(), open: OpenFiles::default() }
    }

    /// Does nothing if the output has no file.
    pub fn write(&mut self, output: &TaskOutput) -> io::Result<()> {
        let Some(pattern) = &self.style.files[output.stream as usize] else { return Ok(()) };
        let source = OutputSource::of_task(output);
        let own = self.running.entry(output.id).or_default();
        let name = match pattern.directory() {
            Some(top) => {
                let mut name =
                    own.directory.get_or_insert_with(|| try_directory(top, output.id)).clone();
                name.extend(output.rank.map(|rank| format!("rank.{rank}")));
                name.join(output.stream.name())
            }
            None => OsString::from_vec(pattern.fill(source)).into(),
        };
        let is_own = pattern.directory().is_some() || pattern.names_the_task();
        let files = if is_own { &mut own.files } else { &mut self.shared };
        let (path, line_writer) = match files.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let name = new.key();
                let path = name.parent().map_or(Ok(()), fs::create_dir_all);
                let path =
                    path.and_then(|()| if is_own { create_new(name) } else { Ok(name.clone()) });
                let path = path.map_err(|error| with_path(name, error))?;
                new.insert((path, LineWriter::new(self.style)))
            }
        };
        let mut bytes = Vec::new();
        line_writer.write(source, &output.bytes, &mut bytes)?;
        self.open.append(path, &bytes).map_err(|error| with_path(path, error))
    }

    pub fn close(&mut self, id: TryId) {
        for (path, _) in self.running.remove(&id).iter().flat_map(|own| own.files.values()) {
            self.open.close(path);
        }
    }
}

/// `TOP/task.N/try.M`. Each run counts tries from 1, so M is raised above those that exist already.
fn try_directory(top: &Path, id: TryId) -> PathBuf {
    let task = top.join(format!("task.{}", id.task));
    let earlier =
        task.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
            entry.file_name().to_str()?.strip_prefix("try.")?.parse::<u32>().ok()
        });
    let number = earlier.map(|it| it.saturating_add(1)).fold(id.number, u32::max);
    task.join(format!("try.{number}"))
}

/// Creates `NAME`, or if that exists the first of `NAME.2`, `NAME.3` and so on that does not.
fn create_new(name: &Path) -> io::Result<PathBuf> {
    let (mut path, mut number) = (name.to_owned(), 1_u64);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|_| path),
        }
        path = name.with_added_extension(number.to_string());
        if path == name {
            return Err(io::ErrorKind::IsADirectory.into());
        }
    }
}
