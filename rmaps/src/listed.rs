//! Placements that are spelled out rank by rank: rankfiles, sequences and Hydra's rank maps.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::board::{Board, Spot};
use crate::rules::{Rules, Shortage};
use crate::words::Target;
use crate::{AppId, Binding, Demand, Error, MAX_RANKS, Object, RangeSet, Request};

/// Where one rank goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment<Host> {
    pub host: Host,
    /// Empty where the policy chooses.
    cpus: Vec<Cpus>,
}

/// `2-3`, `1:0-1` or `0:*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Cpus {
    packages: Option<RangeSet>,
    /// `None` is all.
    numbers: Option<RangeSet>,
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

/// In the order of the ranks, with hosts as they were written.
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

/// Hydra's `(vector,(0,2,4),...)`: from which host on, on how many hosts, how many ranks each.
/// Gives the host of each rank.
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

/// Places a program whose first rank is `first`.
pub(crate) fn place(
    request: &Request<'_>,
    (app, demand): (AppId, &Demand),
    first: usize,
    boards: &mut [Board<'_>],
    rules: &Rules<'_>,
) -> Result<Vec<Spot>, Error> {
    let listed = request.list.len();
    let end = demand.ranks.map_or(listed, |ranks| first + ranks as usize);
    if end > listed && !request.list_wraps {
        return Err(Error::ListTooShort { ranks: end, listed });
    }
    let mut spots = Vec::new();
    for rank in first..end {
        let Assignment { host, ref cpus } = request.list[rank % listed];
        let board = &mut boards[host];
        let limit = board.limit(rules).unwrap_or(board.offer.slots);
        if board.ranks >= limit {
            let ranks =
                (0..end).filter(|rank| request.list[rank % listed].host == host).count() as u64;
            return Err(match board.limit(rules) {
                Some(_) => Error::PastMaxSlots { ranks, limit: limit.into() },
                None => Error::TooFewSlots { ranks, slots: limit.into(), hosts: vec![host] },
            });
        }
        let shared = Error::SharedCpu { rank, unit: rules.unit, host };
        if cpus.is_empty() || rules.target == Target::Nothing {
            if rules.shortage == Shortage::Refuse && board.capacity(rules) == 0 {
                return Err(shared);
            }
            board.deal(1, rules, &mut spots)?;
            continue;
        }
        board.check_cap(1)?;
        let cpus = resolve(cpus, board, host, rules.unit)?;
        let units = board.offer.topology.covering(rules.unit, &cpus);
        let mut units = units.iter().map(|unit| unit as usize);
        // Several ranks on `0:*` are sound for as long as each has a core, but not to Open MPI 5.
        let fits = if rules.may_straddle() {
            board.use_one_of(units)
        } else {
            units.all(|unit| board.use_cpu(unit))
        };
        if !fits && rules.shortage == Shortage::Refuse {
            return Err(shared);
        }
        board.ranks += 1;
        spots.push(Spot { host: host as u32, object: 0, binding: Binding { cpus, gpu: None } });
    }
    if spots.is_empty() { Err(Error::NoFreeSlot(app)) } else { Ok(spots) }
}

fn resolve(
    groups: &[Cpus],
    board: &Board<'_>,
    host: usize,
    unit: Object,
) -> Result<RangeSet, Error> {
    let (topology, mut positions) = (&board.offer.topology, Vec::new());
    for Cpus { packages, numbers } in groups {
        let (scopes, unit) = match packages {
            Some(packages) => (
                packages
                    .iter()
                    .map(|it| board.object(Object::Package, it))
                    .collect::<Result<_, _>>()?,
                Object::Core,
            ),
            None => (topology.objects(Object::Node).to_vec(), unit),
        };
        for scope in scopes {
            let inside = &topology.objects(unit)[topology.meeting(unit, &scope)];
            for number in numbers.iter().flat_map(RangeSet::iter) {
                let missing = Error::NoSuchCpu { unit, number, count: inside.len(), host };
                positions.push(inside.get(number as usize).ok_or(missing)?.clone());
            }
            positions.extend(numbers.is_none().then_some(scope));
        }
    }
    Ok(positions.into_iter().collect())
}
