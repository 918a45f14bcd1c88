//! What `prun-ctl copies` runs on each host: it prints the kept copies as JSON, and removes those that
//! were named.

use std::ffi::OsString;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

/// prun's first argument in this mode. The name of the copy to remove follows, which may be empty,
/// and then the places in which to look.
pub const ARGUMENT: &str = "--serve-kept-copies";
pub const EVERY_COPY: &str = "all";

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeptCopy {
    pub name: String,
    pub host: String,
    /// The number of files that ranks have written, and their size.
    pub files: u64,
    pub bytes: u64,
    pub path: String,
}

pub fn serve(to_remove: &OsString, places: &[OsString]) -> io::Result<()> {
    let places = Vec::from_iter(places.iter().map(|place| place.display().to_string()));
    for copy in ship::kept_copies(&places) {
        let folder = copy.0.file_name().unwrap_or_default().display().to_string();
        // Hosts that share the place have a number after the name.
        let name = folder.split('-').next().unwrap_or_default().to_owned();
        if !to_remove.is_empty() && *to_remove != *name && to_remove != EVERY_COPY {
            continue;
        }
        let sizes = copy.results().flatten().map(|(_, found)| found.len());
        let (files, bytes) = sizes.fold((0, 0), |(files, bytes), size| (files + 1, bytes + size));
        let path = copy.0.join(ship::WORK).display().to_string();
        if !to_remove.is_empty() {
            copy.remove();
            if copy.0.exists() {
                return Err(io::Error::other(format!("cannot remove all of {}", copy.0.display())));
            }
        }
        let host = nix::unistd::gethostname()?.display().to_string();
        let line = serde_json::to_string(&KeptCopy { name, host, files, bytes, path })?;
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}
