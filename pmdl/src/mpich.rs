//! MPICH, and the libraries derived from it.

use crate::{Context, Model, Place, Variables, text};

pub(crate) static COMPONENT: mca::Component<&dyn Model> =
    mca::Component::new("mpich", "MPICH and its derivatives", &Mpich);

struct Mpich;

impl Model for Mpich {
    fn forwards(&self) -> &'static [&'static str] {
        &["MPICH_*", "MPIR_*", "I_MPI_*", "MV2_*", "MVP_*", "FI_*", "UCX_*"]
    }

    /// Nothing is set for a node with more ranks than cores, because the ch4 device of MPICH 4 and
    /// 5 has no setting that makes it yield.
    fn defaults(&self, _: &Context<'_>) -> Variables {
        vec![
            // MPICH 5 aborts if both PMI and PMIx are available, unless it is told which to use. A
            // build without PMI-1 uses the interface that it has.
            ("MPIR_CVAR_PMI_VERSION", text(1)),
            // If it sees Slurm's variables, Intel MPI 2021 takes the ranks' hosts from them, as
            // under srun. It then aborts in MPI_Init if the ranks are placed in any other way.
            ("I_MPI_NODEMAP_ALGORITHM", text("pmi_process_mapping")),
            // Fortran output appears at once even though it goes to a pipe, as under Hydra.
            ("GFORTRAN_UNBUFFERED_PRECONNECTED", text("y")),
        ]
    }

    fn shared(&self, context: &Context<'_>) -> Variables {
        vec![("MPI_LOCALNRANKS", text(context.local_size)), ("PMI_HOSTNAME", text(context.host))]
    }

    fn own(&self, Place { local_rank, .. }: Place) -> Variables {
        vec![("MPI_LOCALRANKID", text(local_rank))]
    }
}
