//! JAX, for a call of `jax.distributed.initialize()` with no arguments.
//!
//! JAX has no variables of its own for the rank and the size. It reads Open MPI's, which the `ompi`
//! model sets, if it finds the variable in which Open MPI 4 passes the address of its mpirun.

use std::ffi::OsStr;

use mca::Environment;

use crate::{Context, Model, Variables, text};

pub(crate) static COMPONENT: mca::Component<&dyn Model> =
    mca::Component::new("jax", "JAX, for jax.distributed.initialize()", &Jax);

const MPIRUN_ADDRESS: &str = "OMPI_MCA_orte_hnp_uri";
const COORDINATOR_ADDRESS: &str = "JAX_COORDINATOR_ADDRESS";
const LOCAL_DEVICE_IDS: &str = "JAX_LOCAL_DEVICE_IDS";

struct Jax;

impl Model for Jax {
    fn waits_to_be_asked(&self) -> bool {
        true
    }

    fn forwards(&self) -> &'static [&'static str] {
        &["JAX_*", "XLA_*", "PYTHON*", "NCCL_*"]
    }

    fn tuning(&self, context: &Context<'_>, environment: &Environment) -> Variables {
        let value = |name| environment.get(OsStr::new(name)).and_then(|it| it.to_str());
        let mut defaults = Vec::from_iter(context.rendezvous.map(|rendezvous| {
            let port =
                value("JAX_COORDINATOR_PORT").map_or(rendezvous.port.to_string(), Into::into);
            let address = match &rendezvous.host {
                ipv6 if ipv6.contains(':') => format!("[{ipv6}]:{port}"),
                host => format!("{host}:{port}"),
            };
            (COORDINATOR_ADDRESS, address.into())
        }));
        // By default JAX uses the GPU whose index is the local rank. That needs all GPUs to be visible.
        let shares_one_gpu = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
            .into_iter()
            .filter_map(value)
            .any(|list| !list.is_empty() && !list.contains(','));
        let gpus = context.gpus_per_rank.max(shares_one_gpu.into());
        let indexes = Vec::from_iter((0..gpus).map(|index| index.to_string()));
        defaults.extend((gpus > 0).then(|| (LOCAL_DEVICE_IDS, indexes.join(",").into())));
        defaults
    }

    /// JAX does not read the value if it has the coordinator's address. To an Open MPI in the same
    /// process, an empty value is the same as none.
    fn shared(&self, _: &Context<'_>) -> Variables {
        vec![(MPIRUN_ADDRESS, text(""))]
    }

    fn address_variable(&self) -> Option<&'static str> {
        Some(COORDINATOR_ADDRESS)
    }

    fn of_outer_job(&self, launcher: &Environment, _: bool) -> &'static [&'static str] {
        match launcher.get(OsStr::new(MPIRUN_ADDRESS)) {
            Some(address) if address.is_empty() => &[COORDINATOR_ADDRESS, LOCAL_DEVICE_IDS],
            _ => &[],
        }
    }
}
