//! Finding the parameter files of the Open MPI that a program will load.

use std::env::split_paths;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, SHT_DYNAMIC};
use elf::endian::NativeEndian;
use mca::Environment;

pub const FILE: &str = "openmpi-mca-params.conf";
/// Where distributions keep it.
pub const SYSTEM: &str = "/etc/openmpi";
/// Open MPI 3 to 5. Fortran programs may name only the others.
const LIBRARIES: [&str; 3] = ["libmpi.so.40", "libmpi_mpifh.so.40", "libmpi_usempif08.so.40"];

/// The directory of its site's files. `None` for other programs, and wherever there is doubt.
pub fn configuration(program: &Path, environment: &Environment) -> Option<PathBuf> {
    let variable = |name: &str| environment.get(OsStr::new(name)).map(PathBuf::from);
    let library = library(program, variable("LD_LIBRARY_PATH").unwrap_or_default())?;
    let of_prefix =
        |prefix: &Path| if prefix == "/usr" { SYSTEM.into() } else { prefix.join("etc") };
    let stated = variable("OPAL_SYSCONFDIR").or(variable("OPAL_PREFIX").map(|it| of_prefix(&it)));
    let beside = library.ancestors().skip(2).take(2).map(of_prefix);
    stated.into_iter().chain(beside).find(|directory| directory.join(FILE).exists())
}

/// Searches as the dynamic loader does, but for its cache.
fn library(program: &Path, from_variable: PathBuf) -> Option<PathBuf> {
    let mut elf = ElfStream::<NativeEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    let strings = elf.section_headers().iter().find(|it| it.sh_type == SHT_DYNAMIC)?.sh_link;
    let strings = *elf.section_headers().get(strings as usize)?;
    let entries = Vec::from_iter(elf.dynamic().ok()??);
    let strings = elf.section_data_as_strtab(&strings).ok()?;
    let texts = |tag| {
        entries
            .iter()
            .filter(move |it| it.d_tag == tag)
            .filter_map(|it| strings.get(it.d_val() as usize).ok())
    };

    let needed = texts(DT_NEEDED).find(|name| LIBRARIES.contains(name))?;
    let origin = fs::canonicalize(program).ok()?.parent()?.display().to_string();
    let paths = |tag| {
        texts(tag)
            .map(|it| PathBuf::from(it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)))
    };
    let system =
        format!("/usr/local/lib:/usr/lib/{}-linux-gnu:/usr/lib64:/usr/lib", std::env::consts::ARCH);
    let lists =
        paths(DT_RPATH).chain([from_variable]).chain(paths(DT_RUNPATH)).chain([system.into()]);
    let mut directories =
        lists.flat_map(|list| Vec::from_iter(split_paths(&list))).filter(|it| it.is_absolute());
    directories.find_map(|directory| fs::canonicalize(directory.join(needed)).ok())
}
