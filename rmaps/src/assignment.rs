//! Lists that give the host of each rank, and the parsers for rankfiles and Hydra's rank maps.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::RangeSet;
use crate::ids::MAX_RANKS;

/// Where one rank goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment<Host> {
    pub host: Host,
    /// Empty if the policy chooses the CPUs.
    pub(crate) cpus: Vec<Cpus>,
}

/// One item of a rankfile's `slot=`, such as `2-3`, `1:0-1` or `0:*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cpus {
    pub packages: Option<RangeSet>,
    /// `None` stands for `*`, which means all CPUs.
    pub numbers: Option<RangeSet>,
}

impl<Host> Assignment<Host> {
    pub fn anywhere_on(host: Host) -> Self {
        Self { host, cpus: Vec::new() }
    }

    pub fn with_host<New>(&self, host: New) -> Assignment<New> {
        Assignment { host, cpus: self.cpus.clone() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read the rankfile {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{}:{}: {:?} is not of the form rank N=HOST slot=CORES", .0.display(), .1, .2)]
    Line(PathBuf, usize, String),
    #[error("{}:{}: rank {} is placed twice", .0.display(), .1, .2)]
    Twice(PathBuf, usize, usize),
    #[error("the rankfile {} does not place rank {}", .0.display(), .1)]
    Missing(PathBuf, usize),
}

/// Reads a rankfile. The result is in rank order, and has the host names as they were written.
pub fn read_rankfile(path: &Path) -> Result<Vec<Assignment<String>>, FileError> {
    let text = mca::text::read(path).map_err(|error| FileError::Unreadable(path.into(), error))?;
    let mistake =
        |number, line: &str| FileError::Line(path.into(), number, line.chars().take(60).collect());
    let text = mca::text::without_comments(&text).map_err(|number| mistake(number, "/*"))?;
    let mut lines = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, it)| !it.is_empty()) {
        lines.push((parse_line(line).ok_or_else(|| mistake(number, line))?, number));
    }
    lines.sort_by_key(|&((rank, _), _)| rank);
    match (0..).zip(&lines).find(|(wanted, ((rank, _), _))| rank != wanted) {
        Some((wanted, &((rank, _), line))) if rank < wanted => {
            Err(FileError::Twice(path.into(), line, rank))
        }
        Some((wanted, _)) => Err(FileError::Missing(path.into(), wanted)),
        None if lines.is_empty() => Err(FileError::Missing(path.into(), 0)),
        None => Ok(lines.into_iter().map(|((_, assignment), _)| assignment).collect()),
    }
}

fn parse_line(line: &str) -> Option<(usize, Assignment<String>)> {
    let spaced = line.replace('=', " = ");
    let words = Vec::from_iter(spaced.split_whitespace());
    let (rank, host, slots) = match words[..] {
        ["rank", rank, "=", host] => (rank, host, String::new()),
        ["rank", rank, "=", host, "slot" | "slots", "=", ref slots @ ..] if !slots.is_empty() => {
            (rank, host, slots.concat())
        }
        _ => return None,
    };
    let mut cpus: Vec<Cpus> = Vec::new();
    for group in slots.split_terminator(';') {
        // After `1:0`, a bare `2` is still in package 1.
        let mut packages = None;
        for item in group.split(',') {
            let numbers = match item.split_once(':') {
                Some((named, numbers)) => {
                    packages = Some(RangeSet::parse(named.trim_start_matches(['S', 's']))?);
                    numbers.trim_start_matches(['C', 'c'])
                }
                None => item,
            };
            let numbers = if numbers == "*" { None } else { Some(RangeSet::parse(numbers)?) };
            cpus.push(Cpus { packages: packages.clone(), numbers });
        }
    }
    Some((rank.parse().ok()?, Assignment { host: host.to_owned(), cpus }))
}

/// Parses Hydra's `(vector,(0,2,4),...)`, and returns the host of each rank. Each triple holds the
/// first host, the number of hosts, and the number of ranks on each host.
pub fn parse_rank_map(text: &str) -> Option<Vec<usize>> {
    let text = text.replace(['(', ')', ' '], "");
    let numbers: Vec<u32> = text
        .strip_prefix("vector,")?
        .split(',')
        .map(|it| it.parse().ok())
        .collect::<Option<_>>()?;
    let (blocks, []) = numbers.as_chunks() else { return None };
    let mut hosts = Vec::new();
    for &[first, nodes, each] in blocks {
        nodes
            .checked_mul(each)
            .filter(|&ranks| ranks > 0 && ranks <= MAX_RANKS - hosts.len() as u32)?;
        hosts.extend(
            (first as usize..)
                .take(nodes as usize)
                .flat_map(|host| std::iter::repeat_n(host, each as usize)),
        );
    }
    Some(hosts)
}
