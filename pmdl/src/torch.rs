//! PyTorch's distributed package, with the variables that torchrun sets.

use crate::{Context, Model, Place, Variables, text};

pub(crate) static COMPONENT: mca::Component<&dyn Model> =
    mca::Component::new("torch", "PyTorch, as under torchrun", &Torch);

struct Torch;

impl Model for Torch {
    /// The names `RANK` and `WORLD_SIZE` are too generic to set for every program.
    fn waits_to_be_asked(&self) -> bool {
        true
    }

    fn forwards(&self) -> &'static [&'static str] {
        &["MASTER_*", "TORCH*", "PYTORCH_*", "PYTHON*", "NCCL_*", "GLOO_*", "OMP_*"]
    }

    fn defaults(&self, context: &Context<'_>) -> Variables {
        let mut defaults = vec![("MASTER_ADDR", text(context.leader))];
        // Otherwise each of a node's ranks starts a thread for every core.
        defaults.extend((context.local_size > 1).then(|| ("OMP_NUM_THREADS", text(1))));
        defaults
    }

    fn shared(&self, context: &Context<'_>) -> Variables {
        vec![
            ("WORLD_SIZE", text(context.layout.size())),
            ("LOCAL_WORLD_SIZE", text(context.local_size)),
        ]
    }

    fn own(&self, Place { location, local_rank, .. }: Place) -> Variables {
        vec![
            ("RANK", text(location.rank)),
            ("LOCAL_RANK", text(local_rank)),
            ("GROUP_RANK", text(location.node)),
        ]
    }

    fn meeting_port(&self) -> Option<&'static str> {
        Some("MASTER_PORT")
    }
}
