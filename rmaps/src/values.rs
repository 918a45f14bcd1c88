//! The values of `--map-by`, `--rank-by`, `--bind-to` and related options, in Open MPI's and
//! Hydra's syntax.
//!
//! As in Open MPI, letter case does not matter and a keyword may be abbreviated.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::PathBuf;

use mca::Value;
use serde::{Deserialize, Serialize};

use crate::ranges::parse_list;
use crate::{Object, RangeSet, Topology};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mapping {
    Slot,
    Node,
    Object(Object),
    /// This many ranks on each object.
    Pattern(u32, Object),
    CpuList(CpuList),
    Sequence,
    Rankfile,
}

/// Cores or threads, in the order in which they were listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuList(Vec<Range<u32>>);

impl CpuList {
    pub(crate) fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|range| range.len() as u64).sum()
    }
}

impl Value for CpuList {
    const EXPECTED: &'static str = "cores, as in 0-3,8";

    fn parse(text: &OsStr) -> Option<Self> {
        parse_list(text.to_str()?).map(Self)
    }
}

#[derive(Debug, Default)]
pub(crate) struct MapBy {
    pub mapping: Option<Mapping>,
    pub cpus_per_rank: Option<u32>,
    pub unit: Option<Object>,
    pub oversubscribe: Option<bool>,
    pub span: bool,
    pub no_local: bool,
    pub ordered: bool,
    pub file: Option<PathBuf>,
    pub is_by_distance: bool,
}

impl Value for MapBy {
    const EXPECTED: &'static str = "slot, node, an object such as package or core, ppr:N:OBJECT, seq, rankfile, \
        pe-list=CORES or device=gpu, with qualifiers such as :PE=2, :SPAN, :NOLOCAL or :OVERSUBSCRIBE";

    fn parse(text: &OsStr) -> Option<Self> {
        let mut words = text.to_str()?.trim().split(':');
        let mut parsed = Self::default();
        let first = words.next()?;
        parsed.is_by_distance = first.eq_ignore_ascii_case("dist");
        parsed.mapping = match expand_prefix(first, &["slot", "node", "seq", "ppr", "rankfile"]) {
            _ if parsed.is_by_distance => Some(Mapping::Slot),
            Some("slot") => Some(Mapping::Slot),
            Some("node") => Some(Mapping::Node),
            Some("seq") => Some(Mapping::Sequence),
            Some("rankfile") => Some(Mapping::Rankfile),
            Some(_) => Some(Mapping::Pattern(count(words.next()?)?, object(words.next()?)?)),
            None => object(first).map(Mapping::Object),
        };
        let first_qualifier = (parsed.mapping.is_none() && !first.is_empty()).then_some(first);
        for word in first_qualifier.into_iter().chain(words) {
            // Open MPI 4 also joins qualifiers with commas.
            parsed
                .add_qualifier(word)
                .or_else(|| word.split(',').try_for_each(|it| parsed.add_qualifier(it)))?;
        }
        Some(parsed)
    }
}

impl MapBy {
    fn add_qualifier(&mut self, word: &str) -> Option<()> {
        let (name, value) =
            word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        #[rustfmt::skip]
        let names = [
            "pe", "pe-list", "file", "span", "nolocal", "oversubscribe", "nooversubscribe", "hwtcpus",
            "corecpus", "ordered", "inherit", "noinherit", "device",
        ];
        match (expand_prefix(name, &names)?, value) {
            ("pe", Some(value)) => self.cpus_per_rank = Some(count(value)?),
            ("pe-list", Some(list)) if matches!(self.mapping, None | Some(Mapping::Slot)) => {
                self.mapping = Some(Mapping::CpuList(CpuList::parse(list.as_ref())?));
            }
            ("file", Some(path)) => self.file = Some(path.into()),
            ("device", Some(_)) if self.is_by_distance => {}
            ("span", None) => self.span = true,
            ("nolocal", None) => self.no_local = true,
            ("ordered", None) => self.ordered = true,
            ("oversubscribe", None) => self.oversubscribe = Some(true),
            ("nooversubscribe", None) => self.oversubscribe = Some(false),
            ("hwtcpus", None) => self.unit = Some(Object::Thread),
            ("corecpus", None) => self.unit = Some(Object::Core),
            // Spawned jobs always take the free slots in order.
            ("inherit" | "noinherit", None) => {}
            _ => return None,
        }
        Some(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ranking {
    Slot,
    Node,
    Fill,
    Span,
    /// As in Open MPI 4: one rank from each of a host's objects in turn.
    Object(Object),
}

impl Value for Ranking {
    const EXPECTED: &'static str = "slot, node, fill, span, or an object such as package or core";

    fn parse(text: &OsStr) -> Option<Self> {
        let text = text.to_str()?.trim();
        // Open MPI 4 writes `socket:span` for what Open MPI 5 calls `span`.
        let word = match text.split_once(':') {
            Some((kind, how)) => object(kind).and(expand_prefix(how, &["fill", "span"]))?,
            None => text,
        };
        Some(match expand_prefix(word, &["slot", "node", "fill", "span"]) {
            Some("slot") => Self::Slot,
            Some("node") => Self::Node,
            Some("fill") => Self::Fill,
            Some(_) => Self::Span,
            None => Self::Object(object(word).filter(|&it| it != Object::Gpu)?),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    Nothing,
    Object(Object),
    /// Hydra's `user:0+1,2`: the kernel's CPU numbers for each of a host's ranks in turn.
    Numbers(Vec<RangeSet>),
}

#[derive(Debug, Default)]
pub(crate) struct BindTo {
    pub target: Option<Target>,
    /// Hydra's `core:2`.
    pub cpus_per_rank: Option<u32>,
    pub overload: bool,
    pub ordered: bool,
    pub reports: bool,
}

impl Value for BindTo {
    const EXPECTED: &'static str = "none, hwthread, core, l1cache, l2cache, l3cache, numa, package, cpu-list, \
        core:N or user:CPUS, perhaps with :overload-allowed";

    fn parse(text: &OsStr) -> Option<Self> {
        let mut words = text.to_str()?.trim().split(':');
        let first = words.next()?;
        let target = match expand_prefix(first, &["none", "user", "cpu-list", "cpulist", "rr"])
            .filter(|_| first.len() > 1)
        {
            _ if first.is_empty() => None,
            Some("none") => Some(Target::Nothing),
            Some("user") => {
                let sets =
                    words.next()?.split(',').map(|set| RangeSet::parse(&set.replace('+', ",")));
                Some(Target::Numbers(sets.collect::<Option<_>>()?))
            }
            Some("rr") => Some(Target::Object(Object::Thread)),
            Some(_) => None,
            None => Some(Target::Object(object(first).filter(|&it| it != Object::Gpu)?)),
        };
        let mut parsed = Self { target, ..Self::default() };
        for word in words.flat_map(|word| word.split(',')) {
            let names = ["overload-allowed", "ordered", "no-overload", "if-supported", "report"];
            match expand_prefix(word, &names) {
                Some("report") => parsed.reports = true,
                Some("overload-allowed") => parsed.overload = true,
                Some("ordered") => parsed.ordered = true,
                Some(_) => {}
                None => parsed.cpus_per_rank = Some(count(word)?),
            }
        }
        Some(parsed)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum DefaultSlots {
    Count(u32),
    OnePer(Object),
}

impl Value for DefaultSlots {
    const EXPECTED: &'static str = "a number, cores, hwthreads, sockets or numas";

    fn parse(text: &OsStr) -> Option<Self> {
        let text = text.to_str()?.trim();
        let kind =
            || object(text.strip_suffix('s').unwrap_or(text)).filter(|&it| it != Object::Gpu);
        text.parse().ok().map(Self::Count).or_else(|| kind().map(Self::OnePer))
    }
}

/// A count of ranks that depends on each host's hardware, as in torchrun's `--nproc-per-node gpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RankPer {
    Gpu,
    Cpu,
    GpuOrElseCpu,
}

impl Value for RankPer {
    const EXPECTED: &'static str = "gpu, cpu or auto";

    fn parse(text: &OsStr) -> Option<Self> {
        match text.to_str()? {
            "gpu" => Some(Self::Gpu),
            "cpu" => Some(Self::Cpu),
            "auto" => Some(Self::GpuOrElseCpu),
            _ => None,
        }
    }
}

impl RankPer {
    /// `None` if the host needs GPUs and has none.
    pub fn count(self, topology: &Topology) -> Option<u32> {
        match (self, topology.count(Object::Gpu)) {
            (Self::Gpu, 0) => None,
            (Self::Cpu, _) | (_, 0) => Some(topology.count(Object::Thread)),
            (_, gpus) => Some(gpus),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CoreKind {
    /// The performance cores, on each host where the job fits on them.
    Auto,
    Performance,
    Efficiency,
    All,
}

impl mca::Value for CoreKind {
    const EXPECTED: &'static str = "performance, efficiency, all or auto";

    fn parse(text: &OsStr) -> Option<Self> {
        Some(match text.to_str()? {
            "auto" => Self::Auto,
            "performance" => Self::Performance,
            "efficiency" => Self::Efficiency,
            "all" => Self::All,
            _ => return None,
        })
    }
}

impl CoreKind {
    /// The topology of the requested kind of core. `None` for `auto` and `all`, and on a host that
    /// has only one kind.
    pub fn cores_of(self, topology: &Topology) -> Option<Topology> {
        match self {
            Self::Performance | Self::Efficiency => topology.of_one_kind(self == Self::Efficiency),
            Self::Auto | Self::All => None,
        }
    }
}

fn object(word: &str) -> Option<Object> {
    use Object::*;
    #[rustfmt::skip]
    let names = [
        ("node", Node), ("board", Node), ("package", Package), ("socket", Package), ("numa", Numa),
        ("l1cache", L1), ("l2cache", L2), ("l3cache", L3), ("core", Core), ("hwthread", Thread),
        ("gpu", Gpu), ("device=gpu", Gpu),
    ];
    names
        .into_iter()
        .find(|(name, _)| expand_prefix(word, &[name]).is_some())
        .map(|(_, object)| object)
}

/// The first of `names` that starts with `word`.
fn expand_prefix<'a>(word: &str, names: &[&'a str]) -> Option<&'a str> {
    let word = word.to_ascii_lowercase();
    names.iter().copied().find(|name| !word.is_empty() && name.starts_with(&word))
}

fn count(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&count| count > 0)
}
