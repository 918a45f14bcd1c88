//! The node ids of TM.
//!
//! An id is a line's number in the node file that PBS wrote. Job scripts often point
//! `PBS_NODEFILE` at a sorted or shortened copy, whose line numbers mean other hosts.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::hosts::expand_names;

/// Where Torque, which has no `pbs.conf`, is usually set up.
const TORQUE_HOMES: [&str; 2] = ["/var/spool/torque", "/var/lib/torque"];

/// The path and the text of the file that PBS wrote for `job`, if it is in one of the known places.
pub(super) fn original_file(
    homes: impl Iterator<Item = PathBuf>,
    job: &str,
) -> Option<(PathBuf, String)> {
    homes.chain(TORQUE_HOMES.map(PathBuf::from)).find_map(|home| {
        let path = home.join("aux").join(job);
        mca::text::read(&path).ok().map(|text| (path, text))
    })
}

/// A host as PBS knows it.
#[derive(Clone)]
pub(super) struct Node {
    pub id: usize,
    pub name: String,
}

/// Finds each of `hosts` in the text of a node file. The names in a copy of the file may have lost
/// or gained their domain. The error holds the first host that is not found.
pub(super) fn find<'a>(
    text: &str,
    hosts: impl Iterator<Item = &'a str>,
) -> Result<HashMap<String, Node>, &'a str> {
    let mut by_name = HashMap::new();
    for (id, line) in text.split_whitespace().enumerate() {
        for name in expand_names(line).into_iter().flatten() {
            by_name.entry(name.clone()).or_insert(Node { id, name });
        }
    }
    let extends =
        |long: &str, short: &str| long.strip_prefix(short).is_some_and(|it| it.starts_with('.'));
    let find_one = |host: &'a str| {
        let similar =
            by_name.values().filter(|it| extends(&it.name, host) || extends(host, &it.name));
        let node = by_name.get(host).or_else(|| similar.min_by_key(|it| it.id));
        node.map(|node| (host.to_owned(), node.clone())).ok_or(host)
    };
    hosts.map(find_one).collect()
}
