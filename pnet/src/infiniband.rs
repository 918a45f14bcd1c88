//! InfiniBand, and the other devices behind the verbs interface.

use std::ffi::OsString;

use nix::sys::resource::{Resource::RLIMIT_MEMLOCK, getrlimit, setrlimit};

use crate::fabric::{Fabric, uses_psm};

pub(crate) static COMPONENT: mca::Component<Option<&dyn Fabric>> =
    mca::Component::new("infiniband", "InfiniBand and RoCE devices", Some(&InfiniBand));

pub(crate) struct InfiniBand;

impl Fabric for InfiniBand {
    fn drives(&self, device: &str) -> bool {
        !uses_psm(device)
    }

    /// Registered memory is locked memory, and a remote login often starts with a low soft limit.
    fn provide(&self, _: [u64; 2]) -> Vec<(&'static str, OsString)> {
        _ = getrlimit(RLIMIT_MEMLOCK).and_then(|(_, hard)| setrlimit(RLIMIT_MEMLOCK, hard, hard));
        Vec::new()
    }
}
