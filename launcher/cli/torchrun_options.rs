//! The options of torchrun that depend on each other. `torchrun` applies them after all have been read.

use std::ffi::OsString;

use super::error::Error;

#[derive(Debug, Default)]
pub struct TorchrunOptions {
    /// The value of `--nproc-per-node`, if it is not a number.
    pub(super) counted_device: Option<&'static str>,
    pub(super) is_standalone: bool,
    pub(super) node_rank: Option<u32>,
    pub(super) master_address: Option<String>,
    pub(super) endpoint: Option<String>,
    /// The option with which the command expects to be joined by those on other nodes.
    pub(super) meets_other_nodes: Option<&'static str>,

    pub(super) is_module: bool,
    pub(super) has_no_python: bool,
    /// `--run-path`.
    pub(super) is_script: bool,

    pub(super) role: Option<String>,
    pub(super) log_directory: Option<OsString>,
    /// For standard output and standard error: whether `--redirects` and `--tee` name the stream.
    pub(super) redirected: [bool; 2],
    pub(super) teed: [bool; 2],
    pub(super) prefix: Option<String>,
}

impl TorchrunOptions {
    /// For a command that has neither a list of hosts nor an allocation.
    pub fn check_without_hosts(&self) -> Result<(), Error> {
        self.meets_other_nodes.map_or(Ok(()), |option| {
            Err(Error::CommandOnEachNode(format!("{option} with no hosts to start on")))
        })
    }
}
