//! Open MPI 4 and 5.

pub(crate) mod buffering;
mod installation;
mod tuning;

use std::ffi::OsStr;
use std::path::Path;

use mca::Environment;

use crate::{Context, Model, Place, Variables, text};

pub(crate) static COMPONENT: mca::Component<&dyn Model> =
    mca::Component::new("ompi", "Open MPI", &OpenMpi);

/// The kernel refuses to start a program if one variable is longer than 128 KiB.
const MAX_ARGV_LENGTH: usize = 32 << 10;

struct OpenMpi;

impl Model for OpenMpi {
    /// The transport is `vader` up to Open MPI 4, and `sm` from 5 on.
    fn shared_memory_variables(&self) -> &'static [&'static str] {
        &[
            "OMPI_MCA_btl_vader_backing_directory",
            "OMPI_MCA_btl_sm_backing_directory",
            "OMPI_MCA_osc_sm_backing_directory",
            "OMPI_MCA_osc_rdma_backing_directory",
        ]
    }

    fn forwards(&self) -> &'static [&'static str] {
        &["OMPI_*", "OPAL_*", "FI_*", "UCX_*", "PSM2_*", "HCOLL_*"]
    }

    fn defaults(&self, context: &Context<'_>) -> Variables {
        // Without these two, each rank of Open MPI 4 silently runs as a separate job of size 1.
        // `schizo=^orte` is enough on a workstation, but not inside sbatch. Open MPI 5 ignores
        // both.
        let mut defaults = vec![("OMPI_MCA_schizo", text("ompi")), ("OMPI_MCA_ess", text("pmi"))];
        if context.crowded {
            // Waiting ranks yield instead of spinning.
            defaults.push(("OMPI_MCA_mpi_oversubscribe", text(1)));
        }
        defaults
    }

    fn tuning(&self, context: &Context<'_>, environment: &Environment) -> Variables {
        [buffering::variables(context, environment), tuning::variables(context, environment)]
            .concat()
    }

    fn shared(&self, context: &Context<'_>) -> Variables {
        let size = context.layout.size();
        let apps: Vec<_> = context.layout.apps().collect();
        let sizes: Vec<_> = apps.iter().map(|ranks| ranks.len().to_string()).collect();
        let firsts: Vec<_> = apps.iter().map(|ranks| ranks.start.to_string()).collect();
        let program = Path::new(&context.command[0]).file_name().unwrap_or_default();
        // The counts, and the variables after them, fill MPI_INFO_ENV.
        let mut variables = vec![
            ("OMPI_COMM_WORLD_SIZE", text(size)),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", text(context.local_size)),
            ("OMPI_UNIVERSE_SIZE", text(context.universe)),
            ("OMPI_NUM_APP_CTX", text(apps.len())),
            ("OMPI_APP_CTX_NUM_PROCS", sizes.join(" ").into()),
            ("OMPI_FIRST_RANKS", firsts.join(" ").into()),
            ("OMPI_COMMAND", program.to_owned()),
            ("OMPI_MCA_initial_wdir", context.directory.to_owned()),
        ];
        let arguments = context.command[1..].join(OsStr::new(" "));
        if (1..=MAX_ARGV_LENGTH).contains(&arguments.len()) {
            variables.push(("OMPI_ARGV", arguments));
        }
        // Otherwise Open MPI 4 computes a binding of its own, only to record it.
        variables.extend(context.is_bound.then(|| ("OMPI_MCA_orte_bound_at_launch", text(1))));
        variables
    }

    fn own(&self, Place { location, local_rank, node_rank, .. }: Place) -> Variables {
        vec![
            ("OMPI_COMM_WORLD_RANK", text(location.rank)),
            ("OMPI_COMM_WORLD_LOCAL_RANK", text(local_rank)),
            ("OMPI_COMM_WORLD_NODE_RANK", text(node_rank)),
        ]
    }
}
