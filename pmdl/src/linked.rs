//! The shared libraries that a program is linked with, read from its ELF file.
//!
//! Only the program's own list counts. A script, a static program and a program that loads MPI
//! through another library all look like programs without MPI.

use std::env::split_paths;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, SHT_DYNAMIC};
use elf::endian::NativeEndian;
use mca::Environment;

/// Open MPI 3 to 5. Fortran and OpenSHMEM programs may not name `libmpi` itself.
pub(crate) const OPEN_MPI: &[&str] =
    &["libmpi.so.40", "libmpi_mpifh.so.40", "libmpi_usempif08.so.40", OPEN_SHMEM];
pub(crate) const OPEN_SHMEM: &str = "liboshmem.so.40";
/// MPICH and the libraries with its ABI. Debian's build has names of its own.
const MPICH: &[&str] =
    &["libmpi.so.12", "libmpifort.so.12", "libmpich.so.12", "libmpichfort.so.12"];
/// Only Intel MPI has this file. It is in the directory of `libmpi`, or one above it.
const ONLY_IN_INTEL_MPI: &str = "libmpi_ilp64.so";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi,
    Mpich,
    Intel,
}

/// The MPI library that `program` will load. `program` is a path: `PATH` is not searched.
pub fn mpi_of(program: &Path, environment: &Environment) -> Option<Mpi> {
    Libraries::of(program).mpi(environment)
}

/// Whether this is the file name of an MPI library.
pub fn is_mpi(file: &str) -> bool {
    OPEN_MPI.iter().chain(MPICH).any(|name| file.starts_with(name))
}

/// The libraries and search paths that a program lists for the dynamic loader.
#[derive(Default)]
pub struct Libraries {
    program: PathBuf,
    needed: Vec<String>,
    rpath: Vec<String>,
    runpath: Vec<String>,
}

impl Libraries {
    /// Empty if `program` cannot be read or is not a dynamically linked ELF file.
    pub fn of(program: &Path) -> Self {
        Self::read(program).unwrap_or_default()
    }

    fn read(program: &Path) -> Option<Self> {
        // Opening a FIFO would block.
        let file = program.is_file().then(|| File::open(program))?.ok()?;
        let mut elf = ElfStream::<NativeEndian, _>::open_stream(file).ok()?;
        let strings = elf.section_headers().iter().find(|it| it.sh_type == SHT_DYNAMIC)?.sh_link;
        let strings = *elf.section_headers().get(strings as usize)?;
        let entries = Vec::from_iter(elf.dynamic().ok()??);
        let strings = elf.section_data_as_strtab(&strings).ok()?;
        let texts = |tag| {
            let tagged = entries.iter().filter(|it| it.d_tag == tag);
            tagged.filter_map(|it| Some(strings.get(it.d_val() as usize).ok()?.into())).collect()
        };
        Some(Self {
            program: program.to_owned(),
            needed: texts(DT_NEEDED),
            rpath: texts(DT_RPATH),
            runpath: texts(DT_RUNPATH),
        })
    }

    pub fn has_mpi(&self) -> bool {
        self.needed.iter().any(|it| is_mpi(it))
    }

    pub fn mpi(&self, environment: &Environment) -> Option<Mpi> {
        if self.first_of(OPEN_MPI).is_some() {
            return Some(Mpi::OpenMpi);
        }
        self.first_of(MPICH)?;
        let is_intel = self.find(MPICH, environment).is_some_and(|library| {
            library.ancestors().skip(1).take(2).any(|it| it.join(ONLY_IN_INTEL_MPI).exists())
        });
        Some(if is_intel { Mpi::Intel } else { Mpi::Mpich })
    }

    /// The first library of the program whose name starts with one of `names`.
    pub(crate) fn first_of(&self, names: &[&str]) -> Option<&str> {
        self.needed
            .iter()
            .map(String::as_str)
            .find(|it| names.iter().any(|name| it.starts_with(name)))
    }

    /// The path of the library that [`Self::first_of`] returns. It searches as the dynamic loader
    /// does, but does not read the loader's cache.
    pub(crate) fn find(&self, names: &[&str], environment: &Environment) -> Option<PathBuf> {
        let name = self.first_of(names)?;
        let origin = fs::canonicalize(&self.program).ok()?.parent()?.display().to_string();
        let expand =
            |list: &String| list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into();
        let from_variable = environment.get(OsStr::new("LD_LIBRARY_PATH")).cloned();
        let arch = std::env::consts::ARCH;
        let system = format!("/usr/local/lib:/usr/lib/{arch}-linux-gnu:/usr/lib64:/usr/lib");
        (self.rpath.iter().map(expand))
            .chain(from_variable)
            .chain(self.runpath.iter().map(expand))
            .chain([system.into()])
            .flat_map(|list| Vec::from_iter(split_paths(&list)))
            .filter(|directory| directory.is_absolute())
            .find_map(|directory| fs::canonicalize(directory.join(name)).ok())
    }
}
