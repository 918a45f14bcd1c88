//! The table of where every rank listens. It grows with nodes, as long as each has one run of
//! ranks on one run of ports. A mapping by node takes an entry for each rank.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use rmaps::Rank;
use serde::{Deserialize, Serialize};

/// Consecutive ranks on consecutive ports.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Run {
    first: u32,
    count: u32,
    address: IpAddr,
    port: u16,
}

/// Its `Display` is the file that `PRUN_ENDPOINTS` names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Endpoints(Vec<Run>);

impl Endpoints {
    /// The endpoints of one node, whose ranks are in order.
    pub fn of_node(address: IpAddr, ports: impl IntoIterator<Item = (Rank, u16)>) -> Self {
        let mut runs = Vec::<Run>::new();
        for (Rank(rank), port) in ports {
            match runs.last_mut() {
                Some(run)
                    if (run.first + run.count, u32::from(run.port) + run.count)
                        == (rank, port.into()) =>
                {
                    run.count += 1
                }
                _ => runs.push(Run { first: rank, count: 1, address, port }),
            }
        }
        Self(runs)
    }

    pub fn join(nodes: impl IntoIterator<Item = Self>) -> Self {
        let mut runs = Vec::from_iter(nodes.into_iter().flat_map(|node| node.0));
        runs.sort_unstable_by_key(|run| run.first);
        Self(runs)
    }

    pub fn of(&self, Rank(rank): Rank) -> Option<SocketAddr> {
        let run = self.0.get(self.0.partition_point(|run| run.first + run.count <= rank))?;
        Some((run.address, run.port + rank.checked_sub(run.first)? as u16).into())
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Run { first, count, address, port }| {
            writeln!(f, "{first} {count} {address} {port}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_ends_where_ranks_or_ports_skip() {
        let node = |address: &str, ports: &[(u32, u16)]| {
            Endpoints::of_node(
                address.parse().unwrap(),
                ports.iter().map(|&(rank, port)| (Rank(rank), port)),
            )
        };
        let all = Endpoints::join([
            node("::1", &[(3, 65535)]),
            node("1.1.1.1", &[(0, 7), (1, 8), (2, 10), (4, 11)]),
        ]);
        assert_eq!(
            all.to_string(),
            "0 2 1.1.1.1 7\n2 1 1.1.1.1 10\n3 1 ::1 65535\n4 1 1.1.1.1 11\n"
        );
        let found = [1, 3, 5].map(|rank| all.of(Rank(rank)).map(|it| it.to_string()));
        assert_eq!(found, [Some("1.1.1.1:8".into()), Some("[::1]:65535".into()), None]);
    }
}
