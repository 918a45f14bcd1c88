//! A replacement for the C library's `statx`, which does not ask when a file was created.
//!
//! Rust's standard library asks for that time whenever it reads a file's metadata, and prun never uses
//! it. On a FUSE file system it takes a request of its own. conda-forge's libfuse 3.18 never answers that
//! request, so a daemon would hang in every `.sif` image that conda-forge's Apptainer mounts.

use nix::libc::{self, c_char, c_int, c_uint, c_void};

/// The linker binds the standard library's calls to this function.
///
/// # Safety
///
/// The arguments must be valid for statx(2).
#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    directory: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    result: *mut c_void,
) -> c_int {
    let mask = mask & !libc::STATX_BTIME;
    // SAFETY: the caller's pointers are passed on unchanged, and a smaller mask is always valid.
    unsafe { libc::syscall(libc::SYS_statx, directory, path, flags, mask, result) as c_int }
}
