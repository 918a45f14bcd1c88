//! MPICH, and the libraries derived from it.

use rmaps::Seat;

use crate::{Context, Model, Variables, text};

pub(crate) static COMPONENT: mca::Component<&dyn Model> =
    mca::Component { name: "mpich", params: &[], implementation: &Mpich };

struct Mpich;

impl Model for Mpich {
    fn defaults(&self, context: &Context<'_>) -> Variables {
        let mut defaults = vec![
            // MPICH 5 aborts when it finds both PMI and PMIx on offer, unless told which to take.
            // A build without PMI-1 takes what it has.
            ("MPIR_CVAR_PMI_VERSION", text(1)),
            // As under Hydra, Fortran output shows as it is written although it goes to a pipe.
            ("GFORTRAN_UNBUFFERED_PRECONNECTED", text("y")),
        ];
        if context.crowded {
            // Waiting ranks sleep between polls. MPICH 4.0 has no such setting.
            defaults.push(("MPIR_CVAR_ENABLE_HEAVY_YIELD", text(1)));
        }
        defaults
    }

    fn shared(&self, context: &Context<'_>) -> Variables {
        vec![("MPI_LOCALNRANKS", text(context.local_size)), ("PMI_HOSTNAME", text(context.host))]
    }

    fn own(&self, _: Seat, local_rank: usize) -> Variables {
        vec![("MPI_LOCALRANKID", text(local_rank))]
    }
}
