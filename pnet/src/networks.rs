//! Which network the nodes really share.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::pif::Interface;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Networks {
    is_one_node: bool,
    /// The fastest network that all nodes are on. There is none if only routers connect them.
    shared: Option<IpNet>,
    /// Two nodes have the same address in each of these, so it is not one network.
    ambiguous: BTreeSet<IpNet>,
}

impl Networks {
    pub fn survey(nodes: &[&[Interface]], config: &Config) -> Self {
        let (mut seen, mut ambiguous) = (HashSet::new(), BTreeSet::new());
        // For each network, its nodes and the speed of the slowest.
        let mut members = BTreeMap::<IpNet, (usize, Option<u32>)>::new();
        for &node in nodes {
            let routable = BTreeMap::from_iter(
                node.iter().filter(|it| it.is_routable()).map(|it| (it.address, it.network)),
            );
            ambiguous.extend(
                routable
                    .into_iter()
                    .filter(|&(address, _)| !seen.insert(address))
                    .map(|(_, network)| network),
            );
            for (network, speed) in
                BTreeMap::from_iter(usable(node, config).map(|it| (it.network, it.speed)))
            {
                let (count, slowest) = members.entry(network).or_insert((0, speed));
                (*count, *slowest) = (*count + 1, speed.min(*slowest));
            }
        }
        members.retain(|network, (count, _)| *count == nodes.len() && !ambiguous.contains(network));
        // The last of equal candidates wins. In reverse order that is the lowest address, and IPv4.
        let shared = members
            .into_iter()
            .rev()
            .max_by_key(|&(_, (_, speed))| speed)
            .map(|(network, _)| network);
        Self { is_one_node: nodes.len() == 1, shared, ambiguous }
    }

    /// Where the run's other ranks reach those of the node with these interfaces.
    pub fn address(&self, interfaces: &[Interface], config: &Config) -> Option<IpAddr> {
        let mut candidates =
            usable(interfaces, config).filter(|it| !self.ambiguous.contains(&it.network));
        match self.shared {
            _ if self.is_one_node => Some(Ipv4Addr::LOCALHOST.into()),
            Some(shared) => candidates.find(|it| it.network == shared).map(|it| it.address),
            None => candidates
                .min_by_key(|it| (it.address.is_ipv6(), std::cmp::Reverse(it.speed)))
                .map(|it| it.address),
        }
    }

    /// Whether an address can be used between the nodes, as seen from the node with these interfaces.
    /// Where only routers connect the nodes, any address but loopback may be.
    pub fn connects_nodes(&self, address: IpAddr, interfaces: &[Interface]) -> bool {
        let leads_there =
            |it: &Interface| it.network.contains(&address) && !self.ambiguous.contains(&it.network);
        !address.is_loopback() && (self.shared.is_none() || interfaces.iter().any(leads_there))
    }

    /// The names of those interfaces that only seem to lead to other nodes, such as `docker0`.
    pub fn misleading<'a>(&self, interfaces: &'a [Interface]) -> BTreeSet<&'a str> {
        let is_ambiguous = |it: &Interface| self.ambiguous.contains(&it.network);
        // A real interface may also carry a service address that several nodes share.
        let is_real = |name: &str| {
            interfaces
                .iter()
                .any(|it| it.name == name && it.reaches_other_hosts() && !is_ambiguous(it))
        };
        interfaces
            .iter()
            .filter(|it| is_ambiguous(it) && !is_real(&it.name))
            .map(|it| it.name.as_str())
            .collect()
    }
}

fn usable<'a>(
    interfaces: &'a [Interface],
    config: &'a Config,
) -> impl Iterator<Item = &'a Interface> {
    interfaces.iter().filter(|it| it.reaches_other_hosts() && config.filter.allows(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The address chosen for each node, whose interfaces are written as `ADDRESS/PREFIX@SPEED`.
    fn chosen(nodes: [&str; 2]) -> [String; 2] {
        let interface = |word: &str| {
            let (address, speed) = word.split_once('@').unwrap();
            let network: IpNet = address.parse().unwrap();
            Interface {
                name: word.into(),
                address: network.addr(),
                network: network.trunc(),
                is_running: speed != "down",
                speed: speed.parse().ok(),
            }
        };
        let nodes = nodes.map(|node| Vec::from_iter(node.split(' ').map(interface)));
        let config = Config::select(&Default::default()).unwrap();
        let networks = Networks::survey(&[&nodes[0], &nodes[1]], &config);
        nodes
            .map(|node| networks.address(&node, &config).map_or("none".into(), |it| it.to_string()))
    }

    #[test]
    fn the_fastest_network_that_all_share_wins() {
        assert_eq!(
            chosen([
                "1.0.0.1/8@1 2.0.0.1/8@9 3.0.0.1/8@99",
                "1.0.0.2/8@1 2.0.0.2/8@9 3.0.0.2/8@down"
            ]),
            ["2.0.0.1", "2.0.0.2"]
        );
        assert_eq!(
            chosen(["fd00::1/8@1 2.0.0.1/8@1", "fd00::2/8@1 2.0.0.2/8@1"]),
            ["2.0.0.1", "2.0.0.2"]
        );
        assert_eq!(
            chosen(["fd00::1/8@1 1.0.0.1/8@1", "fd00::2/8@1 2.0.0.2/8@1"]),
            ["fd00::1", "fd00::2"]
        );
    }

    #[test]
    fn twins_are_never_chosen_but_routed_networks_are() {
        assert_eq!(
            chosen(["1.0.0.1/8@99 2.0.0.1/8@1", "1.0.0.1/8@99 3.0.0.1/8@1"]),
            ["2.0.0.1", "3.0.0.1"]
        );
        assert_eq!(chosen(["1.0.0.1/8@1", "1.0.0.1/8@1"]), ["none", "none"]);
    }
}
