//! Where a farm's tasks come from.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;

use super::array::Array;
use super::error::Error;

/// The path `-` means standard input.
#[derive(Clone, Debug)]
pub enum Source {
    /// A file with a shell command on each line.
    Lines(PathBuf),
    /// A file with a value for the template on each line.
    Values(PathBuf),
    Array(Array),
}

impl Source {
    /// The file's name in messages.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Lines(path) | Self::Values(path) => Some(name_of(path)),
            Self::Array(_) => None,
        }
    }

    pub fn is_stdin(&self) -> bool {
        matches!(self, Self::Lines(path) | Self::Values(path) if is_stdin(path))
    }

    /// Refuses a missing file and a directory. It does not open the file, which may be a FIFO.
    pub fn check(&self) -> Result<(), Error> {
        let (Self::Lines(path) | Self::Values(path)) = self else { return Ok(()) };
        if is_stdin(path) {
            return Ok(());
        }
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => Err(unreadable(path, Errno::EISDIR.into())),
            Ok(_) => Ok(()),
            Err(reason) => Err(unreadable(path, reason)),
        }
    }
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub(super) fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

pub(super) fn unreadable(path: &Path, reason: io::Error) -> Error {
    Error::Unreadable { file: name_of(path), reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_and_a_directory_are_refused_and_a_fifo_is_not_opened() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("tasks");
        let message = |path: &Path| Source::Lines(path.into()).check().unwrap_err().to_string();
        assert!(message(&path).contains("/tasks: No such file"));
        assert!(message(directory.path()).contains("Is a directory"));
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        Source::Values(path).check().unwrap();
        Source::Lines("-".into()).check().unwrap();
    }
}
