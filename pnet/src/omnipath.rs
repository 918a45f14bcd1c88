//! Omni-Path and its forerunner True Scale, which ranks use through PSM.

use std::ffi::OsString;

use crate::fabric::{Fabric, uses_psm};
use crate::infiniband::InfiniBand;

pub(crate) static COMPONENT: mca::Component<Option<&dyn Fabric>> =
    mca::Component::new("omnipath", "Omni-Path devices, and their job key", Some(&OmniPath));

pub(crate) struct OmniPath;

impl Fabric for OmniPath {
    fn drives(&self, device: &str) -> bool {
        uses_psm(device)
    }

    /// PSM lets only endpoints with the same key talk, and Open MPI does not open it without one.
    fn provide(&self, key @ [high, low]: [u64; 2]) -> Vec<(&'static str, OsString)> {
        let mut variables = InfiniBand.provide(key);
        variables.push((
            "OMPI_MCA_orte_precondition_transports",
            format!("{high:016x}-{low:016x}").into(),
        ));
        variables
    }
}
