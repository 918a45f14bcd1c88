//! Making a rank write out each line as it prints it, so that a crash loses none.
//!
//! Open MPI's `mpirun` gives every rank a terminal, and C and Python write to a terminal line by
//! line. To a pipe they write only when their buffer is full. prun's ranks have pipes, which are
//! several times faster, so it asks for the same effect through variables. The MPICH family needs
//! none of this: Hydra gives ranks pipes too, and `MPI_Init` turns off the buffer of C.

use std::ffi::OsStr;
use std::path::Path;

use mca::{Environment, Param};

use crate::linked::OPEN_MPI;
use crate::{Context, Variables, text};

pub(crate) static FLUSH_LINES: Param<bool> = Param::new(
    "pmdl_base_flush_lines",
    "true",
    "Whether C and Python ranks write out each line at once, as under Open MPI's mpirun",
);

/// The parameter's name in Open MPI 4, and its name in Open MPI 5. It takes effect in `MPI_Init`.
const PARAMETERS: [&str; 2] =
    ["OMPI_MCA_ess_base_stream_buffering", "OMPI_MCA_ompi_stream_buffering"];
/// The variable through which the program `stdbuf` tells its library how to buffer standard output.
const STDBUF_MODE: &str = "_STDBUF_O";
/// Where distributions keep `libstdbuf`, which is a part of GNU coreutils.
const STDBUF_LIBRARIES: [&str; 4] = [
    "/usr/libexec/coreutils/libstdbuf.so",
    "/usr/lib/x86_64-linux-gnu/coreutils/libstdbuf.so",
    "/usr/lib64/coreutils/libstdbuf.so",
    "/usr/lib/coreutils/libstdbuf.so",
];

pub fn variables(context: &Context<'_>, environment: &Environment) -> Variables {
    if !context.flushes_lines {
        return Vec::new();
    }
    let is_set = |name: &str| environment.contains_key(OsStr::new(name));
    let mut variables = vec![("PYTHONUNBUFFERED", text(1))];
    if is_set(STDBUF_MODE) || PARAMETERS.into_iter().any(is_set) {
        return variables;
    }
    // A wrapper may start anything, such as a container, so nothing is preloaded for it.
    // AddressSanitizer refuses to run if another library is preloaded before it.
    let can_preload = context.libraries.first_of(OPEN_MPI).is_some()
        && context.libraries.first_of(&["libasan.so"]).is_none()
        && !is_set("LD_PRELOAD");
    match STDBUF_LIBRARIES.into_iter().find(|it| can_preload && Path::new(it).exists()) {
        // This works from the program's first line on.
        Some(library) => {
            variables.extend([("LD_PRELOAD", text(library)), (STDBUF_MODE, text("L"))])
        }
        // 0 turns the buffer off. With 1 (line buffering), lines that were printed before
        // `MPI_Init` would stay in the buffer.
        None => variables.extend(PARAMETERS.map(|name| (name, text(0)))),
    }
    variables
}
