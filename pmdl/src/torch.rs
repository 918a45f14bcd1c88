//! PyTorch's distributed package, with the variables that torchrun sets.

use std::ffi::OsStr;

use mca::{Environment, Param};

use crate::{Context, Model, Place, Variables, text};

pub(crate) static COMPONENT: mca::Component<&dyn Model> =
    mca::Component::<&dyn Model>::new("torch", "PyTorch, as under torchrun", &Torch)
        .with(&[&VIRTUAL_LOCAL_RANK.declaration]);

pub(crate) static VIRTUAL_LOCAL_RANK: Param<bool> = Param::new(
    "pmdl_torch_virtual_local_rank",
    "false",
    "Whether LOCAL_RANK is always 0, for ranks that see only their own GPU",
);

/// With this variable, all ranks expect the launcher to run the store, and rank 0 does not start it.
const USE_AGENT_STORE: &str = "TORCHELASTIC_USE_AGENT_STORE";
const ERROR_FILE: &str = "TORCHELASTIC_ERROR_FILE";

/// The variables by which torchrun describes a job to its ranks.
#[rustfmt::skip]
const JOB_VARIABLES: &[&str] = &[
    "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK",
    "GROUP_WORLD_SIZE", "ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE", "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS", ERROR_FILE, USE_AGENT_STORE,
];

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
        let mut defaults = vec![
            // Lightning and others recognise torchrun by this variable.
            ("TORCHELASTIC_RUN_ID", format!("{:016x}", context.run_id).into()),
            ("ROLE_NAME", text("default")),
            // A collective that times out then ends its rank, so that the job can be restarted.
            ("TORCH_NCCL_ASYNC_ERROR_HANDLING", text(1)),
        ];
        if let Some(rendezvous) = context.rendezvous {
            defaults.push(("MASTER_ADDR", text(&rendezvous.host)));
            defaults.push(("MASTER_PORT", text(rendezvous.port)));
            // Otherwise Gloo listens at the address of its host's name.
            defaults
                .extend(rendezvous.interface.as_ref().map(|it| ("GLOO_SOCKET_IFNAME", text(it))));
        }
        // Otherwise each of a node's ranks starts a thread for every core.
        defaults.extend((context.local_size > 1).then(|| ("OMP_NUM_THREADS", text(1))));
        defaults
    }

    fn shared(&self, context: &Context<'_>) -> Variables {
        vec![
            ("WORLD_SIZE", text(context.layout.size())),
            ("ROLE_WORLD_SIZE", text(context.layout.size())),
            ("LOCAL_WORLD_SIZE", text(context.local_size)),
            ("GROUP_WORLD_SIZE", text(context.node_count)),
            ("TORCHELASTIC_RESTART_COUNT", text(context.restart_count)),
            ("TORCHELASTIC_MAX_RESTARTS", text(context.max_restarts)),
        ]
    }

    fn own(&self, Place { location, local_rank, has_virtual_local_rank, .. }: Place) -> Variables {
        vec![
            ("RANK", text(location.rank)),
            ("ROLE_RANK", text(location.rank)),
            ("LOCAL_RANK", text(if has_virtual_local_rank { 0 } else { local_rank })),
            ("GROUP_RANK", text(location.node)),
        ]
    }

    fn address_variable(&self) -> Option<&'static str> {
        Some("MASTER_ADDR")
    }

    fn error_file_variable(&self) -> Option<&'static str> {
        Some(ERROR_FILE)
    }

    fn forbids(&self) -> &'static [&'static str] {
        &[USE_AGENT_STORE]
    }

    /// DeepSpeed's and Lightning's launchers set `LOCAL_RANK`, but none of the `TORCHELASTIC`
    /// variables. A user may set it too, for a job that does not get it from prun.
    fn of_outer_job(&self, launcher: &Environment, is_in_use: bool) -> &'static [&'static str] {
        let has = |name| launcher.contains_key(OsStr::new(name));
        let is_rank = has("TORCHELASTIC_RESTART_COUNT") || (is_in_use && has("LOCAL_RANK"));
        if is_rank { JOB_VARIABLES } else { &[USE_AGENT_STORE] }
    }
}
