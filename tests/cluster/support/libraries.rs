//! The real libraries, as `tests/install` puts them in place.

use std::path::Path;

use super::{ROOT, ok};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    OpenMpi4,
    /// conda-forge's build, which has PMIx 3 built in.
    OpenMpi4Pmix3,
    OpenMpi5,
    Mpich4,
    Mpich5,
    Intel,
    Pmix4,
    Pmix5,
    Pmix6,
    Pmi2,
}

pub fn peer(name: &str) -> String {
    format!("{ROOT}/target/peers/{name}")
}

impl Library {
    /// Compiles a file of the repository into the working directory. The program gets the file's
    /// name without its extension.
    pub fn build(self, source: &str) {
        let linked = |name: &str| format!("-Wl,--disable-new-dtags,-rpath,'{}/lib'", peer(name));
        let wrapped = |name: &str| {
            format!("OMPI_CC=gcc MPICH_CC=gcc '{}/bin/mpicc' {}", peer(name), linked(name))
        };
        let direct = |name: &str, library: &str| {
            format!("-I'{0}/include' -L'{0}/lib' {1} {library}", peer(name), linked(name))
        };
        let (compiler, flags) = match self {
            Self::OpenMpi4 => ("mpicc.openmpi".into(), String::new()),
            Self::OpenMpi4Pmix3 => (wrapped("openmpi4"), String::new()),
            Self::OpenMpi5 => (wrapped("openmpi5"), String::new()),
            Self::Mpich4 => ("mpicc.mpich".into(), String::new()),
            Self::Mpich5 => (wrapped("mpich5"), String::new()),
            // This Intel MPI package has no headers. It has MPICH's ABI, so MPICH's headers are used.
            Self::Intel => {
                ("gcc $(pkg-config --cflags mpich)".into(), direct("intel", "-l:libmpi.so.12"))
            }
            Self::Pmix4 => ("gcc".into(), "$(pkg-config --cflags --libs pmix)".into()),
            // These packages have no headers. The system's headers describe the same ABI.
            Self::Pmix5 => {
                ("gcc $(pkg-config --cflags pmix)".into(), direct("openmpi5", "-l:libpmix.so.2"))
            }
            Self::Pmix6 => {
                ("gcc $(pkg-config --cflags pmix)".into(), direct("pmix6", "-l:libpmix.so.2"))
            }
            Self::Pmi2 => ("gcc".into(), "-lpmi2".into()),
        };
        let program = Path::new(source).file_stem().unwrap().display();
        ok(format!("{compiler} -Wall -Werror '{ROOT}/{source}' -o {program} {flags}"));
    }
}

/// Makes one module for each library. Each module has one test for each of the given functions,
/// which take the library as their argument.
macro_rules! for_each_library {
    ($($module:ident: $library:ident),* => $tests:tt) => {$(
        mod $module {
            crate::support::for_each_library!($library $tests);
        }
    )*};
    ($library:ident { $($test:ident),* }) => {$(
        #[test]
        fn $test() {
            super::$test(super::Library::$library);
        }
    )*};
}
pub(crate) use for_each_library;
