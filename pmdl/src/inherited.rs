//! Which of the launcher's environment variables are also valid for a rank.

use std::ffi::OsStr;

/// What a variable describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The user's settings for the job. Every rank gets the launcher's value.
    Job,
    /// One host. A rank gets its own host's value.
    Host,
    /// An outer launch, in which prun itself runs as a rank. No rank gets the variable.
    OuterLaunch,
}

// In both lists a final `*` matches any ending. `docs/running.md` repeats them.
#[rustfmt::skip]
const HOST: &[&str] = &[
    "HOSTNAME", "HOST", "SSH_*", "DISPLAY", "XAUTHORITY", "TMPDIR", "XDG_RUNTIME_DIR",
    "XDG_SESSION_*", "DBUS_SESSION_BUS_ADDRESS", "KRB5CCNAME",
    "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS",
    "SLURMD_NODENAME", "SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS",
    "SLURM_TASK_PID", "SLURM_CPUS_ON_NODE", "SLURM_CPU_BIND*", "SLURM_TOPOLOGY_ADDR*",
    "PBS_NODENUM", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_MOMPORT", "SGE_BINDING", "SGE_JOB_SPOOL_DIR",
    "FLUX_URI", "FLUX_JOB_TMPDIR",
    "JOB_COMPLETION_INDEX", "K_MPI_JOB_ROLE", "PET_NODE_RANK", "_CONDOR_PROCNO",
];

#[rustfmt::skip]
const OUTER_LAUNCH: &[&str] = &[
    "PRUN_RANK", "PRUN_SIZE", "PRUN_LOCAL_*", "PRUN_NODE_ID", "PRUN_SESSION_DIR", "PRUN_LISTEN_FD", "PRUN_ENDPOINTS",
    "PRUN_CRASH_SOCKET", "PRUN_FARM", "PRUN_MCA_plm_base_container", "FLUX_TASK_*", "FLUX_PMI_LIBRARY_PATH", "PMI_*", "MPI_LOCAL*",
    "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_ID", "PMIX_HOSTNAME", "PMIX_VERSION", "PMIX_SERVER_*",
    "PMIX_SYSTEM_TMPDIR", "PMIX_SECURITY_MODE", "PMIX_GDS_MODULE", "PMIX_BFROP_BUFFER_TYPE",
    "PMIX_DSTORE_*", "PRTE_LAUNCHED", "OMPI_PARENT_PORT",
    "OMPI_COMM_WORLD_*", "OMPI_WORLD_*", "OMPI_UNIVERSE_SIZE", "OMPI_NUM_APP_CTX",
    "OMPI_APP_CTX_NUM_PROCS", "OMPI_FIRST_RANKS", "OMPI_COMMAND", "OMPI_ARGV", "OMPI_FILE_LOCATION",
    "OMPI_MCA_ess", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_ess_base_vpid", "OMPI_MCA_ess_base_num_procs",
    "OMPI_MCA_initial_wdir", "OMPI_MCA_num_procs", "OMPI_MCA_orte_launch",
    "OMPI_MCA_orte_ess_*", "OMPI_MCA_orte_hnp_uri", "OMPI_MCA_orte_local_daemon_uri",
    "OMPI_MCA_orte_app_num", "OMPI_MCA_orte_num_nodes", "OMPI_MCA_orte_bound_at_launch",
    "OMPI_MCA_orte_top_session_dir", "OMPI_MCA_orte_jobfam_session_dir",
];

pub fn scope(name: &OsStr) -> Scope {
    let matches = |pattern: &&str| mca::name_matches(pattern, name.as_encoded_bytes());
    if OUTER_LAUNCH.iter().any(matches) {
        Scope::OuterLaunch
    } else if HOST.iter().any(matches) {
        Scope::Host
    } else {
        Scope::Job
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_variable_that_stays_behind() {
        let manual = include_str!("../../docs/running.md");
        for pattern in HOST.iter().chain(OUTER_LAUNCH) {
            assert!(manual.contains(&format!("`{pattern}`")), "{pattern} is not documented");
        }
    }
}
