//! Where a static prun looks up hosts and users.

use nix::libc::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
}

/// Makes glibc use only the sources that are built into it. Call it before any thread starts.
///
/// A static glibc still loads the modules that `/etc/nsswitch.conf` names, such as `myhostname` or `sss`.
/// They load the host's own glibc, and the process aborts if that is of another version.
pub fn use_built_in_name_services() {
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings that are never freed.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
