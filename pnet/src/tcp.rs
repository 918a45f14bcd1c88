//! Listening sockets for ranks that have not started yet.

use std::net::{IpAddr, TcpListener};

use mca::{Component, Param, Settings};
use nix::sys::socket::{Backlog, listen};
use rmaps::Rank;
use serde::{Deserialize, Serialize};

use crate::fabric::Fabric;
use crate::pif::filter::{Filter, Ports, Selectors};
use crate::pif::{self, Interface};
use crate::{Config, Endpoints, Networks};

pub(crate) static COMPONENT: Component<Option<&dyn Fabric>> =
    Component::new("tcp", "Endpoints for instant-on", None).with(&[
        &INCLUDE.declaration,
        &EXCLUDE.declaration,
        #[cfg(feature = "static-ports")]
        &PORTS.declaration,
    ]);

static INCLUDE: Param<Selectors> =
    Param::new("pnet_tcp_include", "", "The interfaces or networks that endpoints may be on");
static EXCLUDE: Param<Selectors> =
    Param::new("pnet_tcp_exclude", "", "The interfaces or networks that they may not be on");
static PORTS: Param<Ports> =
    Param::new("pnet_tcp_ports", "", "The ports that they may have, if not any")
        .also(&["pnet_tcp_static_ports"]);

/// How many times to try for a range of consecutive ports.
const FRESH_STARTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ReserveError {
    #[error("no interface leads to the job's other hosts, among: {0}")]
    NoAddress(String),
    #[error("{needed} ranks need a port each, and only {free} can be had")]
    Ports { needed: usize, free: usize },
}

pub(crate) fn filter(settings: &Settings) -> Result<Filter, mca::Error> {
    Filter::select(settings, [&INCLUDE, &EXCLUDE], &PORTS)
}

impl Config {
    /// A socket for each of this node's `ranks`, and their part of the table.
    pub fn reserve(
        &self,
        networks: &Networks,
        interfaces: &[Interface],
        ranks: &[Rank],
    ) -> Result<(Vec<TcpListener>, Endpoints), ReserveError> {
        let address = networks
            .address(interfaces, self)
            .ok_or_else(|| ReserveError::NoAddress(pif::list(interfaces)))?;
        // The kernel's choice is random, so concurrent jobs do not compete for the same range.
        let start = TcpListener::bind((address, 0))
            .and_then(|it| it.local_addr())
            .map_or(1024, |it| it.port());
        let any = [start..=u16::MAX, 1024..=start - 1];
        let ports = || self.filter.ports().unwrap_or(&any).iter().cloned().flatten();
        let mut sockets = take(address, ports(), ranks.len(), FRESH_STARTS);
        if sockets.len() < ranks.len() {
            sockets.clear();
            sockets = take(address, ports(), ranks.len(), 0);
        }
        if sockets.len() < ranks.len() {
            return Err(ReserveError::Ports { needed: ranks.len(), free: sockets.len() });
        }
        let (ports, sockets): (Vec<_>, _) = sockets.into_iter().unzip();
        Ok((sockets, Endpoints::of_node(address, ranks.iter().copied().zip(ports))))
    }
}

fn take(
    address: IpAddr,
    ports: impl Iterator<Item = u16>,
    count: usize,
    mut fresh_starts: usize,
) -> Vec<(u16, TcpListener)> {
    let mut sockets = Vec::new();
    for port in ports.filter(|&port| port != 0) {
        // All other ranks may connect before this one has started.
        match TcpListener::bind((address, port))
            .ok()
            .filter(|it| listen(it, Backlog::MAXCONN).is_ok())
        {
            Some(socket) => sockets.push((port, socket)),
            None if fresh_starts > 0 && !sockets.is_empty() => {
                fresh_starts -= 1;
                sockets.clear();
            }
            None => {}
        }
        if sockets.len() == count {
            break;
        }
    }
    sockets
}
