//! Finding the parameter files of the Open MPI that a program will load.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use mca::Environment;

use crate::linked::{Libraries, OPEN_MPI};

pub const FILE: &str = "openmpi-mca-params.conf";
/// Where distributions keep Open MPI's parameter files.
pub const SYSTEM: &str = "/etc/openmpi";

/// The directory with the site's parameter files for the program's Open MPI. `None` if the program
/// does not use Open MPI, or if the directory is not certain.
pub fn configuration(libraries: &Libraries, environment: &Environment) -> Option<PathBuf> {
    let variable = |name: &str| environment.get(OsStr::new(name)).map(PathBuf::from);
    let library = libraries.find(OPEN_MPI, environment)?;
    let of_prefix =
        |prefix: &Path| if prefix == "/usr" { SYSTEM.into() } else { prefix.join("etc") };
    let stated = variable("OPAL_SYSCONFDIR").or(variable("OPAL_PREFIX").map(|it| of_prefix(&it)));
    let beside = library.ancestors().skip(2).take(2).map(of_prefix);
    stated.into_iter().chain(beside).find(|directory| directory.join(FILE).exists())
}
