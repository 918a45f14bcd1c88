//! From the paths of the originals to those in a node's copy.
//!
//! A copy has two folders. Ranks start in `work`, which holds the shipped folder and the preloaded
//! files. `root` holds programs and libraries under their whole original paths, so that a search
//! path with `$ORIGIN` still leads from one to the other.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use mca::Environment;
use serde::{Deserialize, Serialize};

use crate::store::WORK;

/// It gives ranks the path of the folder in which they start.
const VARIABLE: &str = "PRUN_SHIP_DIR";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// The variables in which a path into the shipped folder is changed to one into the copy.
const PATH_LISTS: [&str; 7] =
    ["PATH", LIBRARY_PATH, "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX"];

/// All paths are absolute.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Relocation {
    /// The name of the copy on every node.
    pub name: String,
    pub starts_in_copy: bool,
    /// The shipped folder: its path as the user wrote it, and its real path.
    pub origins: Vec<OsString>,
    /// The preloaded programs that are outside that folder.
    pub programs: Vec<OsString>,
    /// The folders that hold the programs' libraries.
    pub library_folders: Vec<OsString>,
}

/// The place of a program or a library, relative to the copy.
pub fn mirrored(path: &Path) -> PathBuf {
    Path::new("root").join(path.strip_prefix("/").unwrap_or(path))
}

impl Relocation {
    /// The rest of `path`, if it is in the shipped folder.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        let direct = self.direct(path);
        self.after_origin(direct.as_deref().unwrap_or(path)).map(Into::into)
    }

    fn after_origin<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.origins.iter().find_map(|origin| path.strip_prefix(origin).ok())
    }

    /// Where `path` leads, if it leaves the shipped folder by `..`. A node lacks that folder, so it could
    /// not follow the path itself.
    fn direct(&self, path: &Path) -> Option<PathBuf> {
        let real = Path::new(self.origins.last()?);
        let (mut direct, mut has_left) = (real.to_owned(), false);
        for part in self.after_origin(path)?.components() {
            match part {
                Component::ParentDir => _ = direct.pop(),
                part => direct.push(part),
            }
            has_left |= !direct.starts_with(real);
        }
        has_left.then_some(direct)
    }

    /// What takes the place of `path` on a node. `None` if it stays as it is.
    pub fn path(&self, copy: &Path, path: &Path) -> Option<PathBuf> {
        match self.inside(path) {
            Some(rest) => Some(copy.join(WORK).join(rest).components().collect()),
            None if self.programs.iter().any(|it| it == path) => Some(copy.join(mirrored(path))),
            None => self.direct(path),
        }
    }

    /// Changes each path in a list that is separated by colons.
    pub fn list(&self, copy: &Path, list: &OsStr) -> OsString {
        let items = list.as_bytes().split(|&byte| byte == b':').map(OsStr::from_bytes);
        let moved = |item: &OsStr| self.path(copy, item.as_ref()).map_or(item.into(), Into::into);
        Vec::<OsString>::from_iter(items.map(moved)).join(OsStr::new(":"))
    }

    pub fn change_variables(&self, copy: &Path, variables: &mut Environment) {
        for name in PATH_LISTS {
            if let Some(list) = variables.get_mut(OsStr::new(name)) {
                *list = self.list(copy, list);
            }
        }
        if !self.library_folders.is_empty() {
            let folders = self.library_folders.iter().map(Path::new);
            let moved = |it| self.path(copy, it).unwrap_or_else(|| copy.join(mirrored(it))).into();
            let own = variables.remove(OsStr::new(LIBRARY_PATH)).filter(|it| !it.is_empty());
            let list = Vec::<OsString>::from_iter(folders.map(moved).chain(own));
            variables.insert(LIBRARY_PATH.into(), list.join(OsStr::new(":")));
        }
        if self.starts_in_copy {
            variables.insert(VARIABLE.into(), copy.join(WORK).into());
        }
    }

    /// Replaces the shipped folder's path in a text. A longer path that only has the same letters in
    /// it stays as it is.
    pub(crate) fn text(&self, copy: &Path, text: &[u8]) -> Vec<u8> {
        let is_in_name =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+".contains(byte) || *byte > 127;
        let (work, mut changed, mut done) = (copy.join(WORK), Vec::new(), 0);
        for start in memchr::memchr_iter(b'/', text) {
            let is_here = |origin: &&OsString| {
                let rest = text[start..].strip_prefix(origin.as_bytes());
                rest.is_some_and(|rest| !rest.first().is_some_and(is_in_name))
            };
            if start >= done
                && !text[..start].last().is_some_and(is_in_name)
                && let Some(origin) = self.origins.iter().find(is_here)
            {
                changed.extend(&text[done..start]);
                changed.extend(work.as_os_str().as_bytes());
                done = start + origin.len();
            }
        }
        changed.extend(&text[done..]);
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_replaced() {
        let relocation = Relocation { origins: vec!["/a/b".into()], ..Relocation::default() };
        let text = relocation.text("/c".as_ref(), b"#!/a/b/py '/a/b' /a/bc /x/a/b /a/b");
        assert_eq!(text, b"#!/c/work/py '/c/work' /a/bc /x/a/b /c/work");
        let list = relocation.list("/c".as_ref(), "/a/b/bin::/a/bc:/a/b".as_ref());
        assert_eq!(list, "/c/work/bin::/a/bc:/c/work");
        let list = relocation.list("/c".as_ref(), "/a/b/../d:/a/b/../b/d:/a/b/d/../e".as_ref());
        assert_eq!(list, "/a/d:/c/work/d:/c/work/d/../e");
    }
}
