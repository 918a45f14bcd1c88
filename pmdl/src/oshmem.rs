//! Open MPI's OpenSHMEM. Its programs start in the same way as Open MPI's.

use crate::linked::{Libraries, OPEN_SHMEM};
use crate::{Context, Model, Variables, text};

pub(crate) static COMPONENT: mca::Component<&dyn Model> =
    mca::Component::new("oshmem", "Open MPI's OpenSHMEM", &OpenShmem);

struct OpenShmem;

impl Model for OpenShmem {
    /// This model's default setting would turn off the cache of registered memory in MPI programs.
    fn waits_to_be_asked(&self) -> bool {
        true
    }

    fn is_needed_by(&self, libraries: &Libraries) -> bool {
        libraries.first_of(&[OPEN_SHMEM]).is_some()
    }

    fn forwards(&self) -> &'static [&'static str] {
        &["SHMEM_*", "SMA_*", "OSHMEM_*"]
    }

    /// With the patcher, Debian's build of 4.1.4 crashes in `shmem_finalize` under any launcher.
    fn defaults(&self, _: &Context<'_>) -> Variables {
        vec![("OMPI_MCA_memory", text("^patcher"))]
    }
}
