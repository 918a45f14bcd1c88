//! The real libraries, as `tests/install` puts them in place.

use std::path::Path;

use super::{ROOT, ok};

#[derive(Clone, Copy, Debug)]
pub enum Library {
    OpenMpi4,
    OpenMpi5,
    Mpich4,
    Mpich5,
    Pmix4,
}

impl Library {
    /// Compiles a file of the repository into the working directory, under its own stem.
    pub fn build(self, source: &str) {
        let conda = |name: &str| {
            let prefix = format!("{ROOT}/target/peers/{name}");
            format!("OMPI_CC=gcc MPICH_CC=gcc '{prefix}/bin/mpicc' -Wl,-rpath,'{prefix}/lib'")
        };
        let (compiler, flags) = match self {
            Self::OpenMpi4 => ("mpicc.openmpi".into(), ""),
            Self::OpenMpi5 => (conda("openmpi5"), ""),
            Self::Mpich4 => ("mpicc.mpich".into(), ""),
            Self::Mpich5 => (conda("mpich5"), ""),
            Self::Pmix4 => ("gcc".into(), "$(pkg-config --cflags --libs pmix)"),
        };
        let program = Path::new(source).file_stem().unwrap().display();
        ok(format!("{compiler} -Wall -Werror '{ROOT}/{source}' -o {program} {flags}"));
    }
}
