//! Making files below one folder, and nowhere else. No call follows a symbolic link or replaces a file.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, UtimensatFlags, fchmod, futimens, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::symlinkat;

use crate::stream::Entry;

const FOLDER: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

pub(crate) struct Folder {
    top: OwnedFd,
    /// The folder that was used last. The next file is usually in it too.
    last: Option<(Vec<u8>, OwnedFd)>,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { top: open(path, FOLDER, Mode::empty())?, last: None })
    }

    /// Opens a folder below this one. It and its parents are made if necessary.
    pub fn enter(&mut self, path: &OsStr) -> io::Result<&OwnedFd> {
        let path = path.as_bytes();
        let entered = match self.last.take().filter(|(last, _)| last == path) {
            Some(last) => last,
            None => {
                let mut names = path.split(|&byte| byte == b'/');
                let first = enter(&self.top, names.next().unwrap_or_default())?;
                (path.to_vec(), names.try_fold(first, |parent, name| enter(&parent, name))?)
            }
        };
        Ok(&self.last.insert(entered).1)
    }

    fn parent_and_name<'a>(&mut self, path: &'a OsStr) -> io::Result<(&OwnedFd, &'a [u8])> {
        let path = path.as_bytes();
        let slash = memchr::memrchr(b'/', path).ok_or_else(leads_outside)?;
        Ok((self.enter(OsStr::from_bytes(&path[..slash]))?, &path[slash + 1..]))
    }

    pub fn create_file(&mut self, path: &OsStr) -> io::Result<File> {
        let (parent, name) = self.parent_and_name(path)?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        Ok(openat(parent, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
    }

    pub fn create_link(&mut self, path: &OsStr, target: &OsStr, entry: &Entry) -> io::Result<()> {
        let (parent, name) = self.parent_and_name(path)?;
        symlinkat(target, parent, name)?;
        let flag = UtimensatFlags::NoFollowSymlink;
        Ok(utimensat(parent, name, &TimeSpec::UTIME_OMIT, &entry.modified(), flag)?)
    }
}

/// It must come after the last write.
pub(crate) fn set_mode_and_time(file: &impl std::os::fd::AsFd, entry: &Entry) -> io::Result<()> {
    futimens(file, &TimeSpec::UTIME_OMIT, &entry.modified())?;
    Ok(fchmod(file, Mode::from_bits_truncate(entry.mode))?)
}

fn enter(parent: &OwnedFd, name: &[u8]) -> io::Result<OwnedFd> {
    if matches!(name, b"" | b"..") {
        return Err(leads_outside());
    }
    let open = || openat(parent, name, FOLDER | OFlag::O_NOFOLLOW, Mode::empty());
    let opened = match open() {
        Err(Errno::ENOENT) => match mkdirat(parent, name, Mode::from_bits_truncate(0o777)) {
            Ok(()) | Err(Errno::EEXIST) => open(),
            Err(errno) => Err(errno),
        },
        opened => opened,
    };
    opened.map_err(|errno| match errno {
        Errno::ENOTDIR | Errno::ELOOP => io::Error::other(format!(
            "{} is a symbolic link or a file, where a folder is needed",
            name.escape_ascii()
        )),
        errno => errno.into(),
    })
}

fn leads_outside() -> io::Error {
    io::Error::other("the path leads out of the folder")
}
