//! The options of torchrun that depend on each other. `torchrun` and `joining` apply them after all
//! have been read.

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Debug, Default)]
pub struct TorchrunOptions {
    /// The value of `--nproc-per-node`, if it is not a number.
    pub(super) counted_device: Option<&'static str>,
    pub(super) is_standalone: bool,
    pub(super) node_rank: Option<u32>,
    pub(super) master_address: Option<String>,
    pub(super) endpoint: Option<String>,
    pub(super) master_port: Option<u16>,
    pub(super) id: Option<OsString>,
    pub(super) secret_file: Option<PathBuf>,
    /// The line was written for one node.
    pub(super) is_for_one_node: bool,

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
    /// The host of `--rdzv-endpoint`, or else `--master-addr`.
    pub(super) fn meeting_host(&self) -> Option<&str> {
        let host = self.endpoint_parts().map(|(host, _)| host).or(self.master_address.as_deref());
        host.map(unbracketed)
    }

    /// The host and the port of `--rdzv-endpoint`. An IPv6 address needs brackets to have a port.
    pub(super) fn endpoint_parts(&self) -> Option<(&str, Option<&str>)> {
        let endpoint = self.endpoint.as_deref()?;
        Some(match endpoint.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
            _ => (endpoint, None),
        })
    }
}

/// torchrun takes an IPv6 address in brackets.
pub(super) fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}
