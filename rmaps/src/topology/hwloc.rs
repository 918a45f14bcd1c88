//! The node's topology in hwloc's XML, so that the MPI library in each rank need not discover it
//! again.
//!
//! libhwloc loads plug-ins of its own, which may start threads or open devices. So it runs in a
//! separate process: prun, started with [`ARGUMENT`].
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::io::{self, Write};
use std::ptr;

use libloading::Library;

pub const ARGUMENT: &str = "--prun-describe-topology";

/// The ABI of all of hwloc 2.
const SONAME: &str = "libhwloc.so.15";
/// Open MPI looks for the network cards that are nearest to a rank.
const KEEP_IMPORTANT: c_int = 3;
const BLACKLIST: c_ulong = 1;

type Handle = *mut c_void;

pub fn print_xml() -> io::Result<()> {
    // SAFETY: the signatures are those of hwloc 2. The topology and the text stay valid, since
    // neither is freed before the process exits.
    let export = || unsafe {
        let library = std::mem::ManuallyDrop::new(Library::new(SONAME)?);
        let init =
            library.get::<unsafe extern "C" fn(*mut Handle) -> c_int>(b"hwloc_topology_init")?;
        let filter = library.get::<unsafe extern "C" fn(Handle, c_int) -> c_int>(
            b"hwloc_topology_set_io_types_filter",
        )?;
        let select = library.get::<unsafe extern "C" fn(Handle, c_ulong, *const c_char) -> c_int>(
            b"hwloc_topology_set_components",
        )?;
        let load = library.get::<unsafe extern "C" fn(Handle) -> c_int>(b"hwloc_topology_load")?;
        let export = library.get::<unsafe extern "C" fn(
            Handle,
            *mut *const c_char,
            *mut c_int,
            c_ulong,
        ) -> c_int>(b"hwloc_topology_export_xmlbuffer")?;

        let (mut topology, mut text, mut length) = (ptr::null_mut(), ptr::null(), 0);
        let is_done = init(&raw mut topology) == 0 && {
            // hwloc's `gl` component connects to X servers, and can hang.
            select(topology, BLACKLIST, c"gl".as_ptr());
            filter(topology, KEEP_IMPORTANT);
            load(topology) == 0 && export(topology, &raw mut text, &raw mut length, 0) == 0
        };
        Ok::<_, libloading::Error>(is_done.then(|| CStr::from_ptr(text)))
    };
    let xml = export().map_err(io::Error::other)?.ok_or_else(io::Error::last_os_error)?;
    io::stdout().write_all(xml.to_bytes()).and_then(|()| io::stdout().flush())
}
