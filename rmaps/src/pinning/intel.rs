//! Intel MPI's `I_MPI_PIN_*` variables.
//!
//! A host's CPUs are divided into domains, the domains are put in an order, and each rank takes the
//! next domain.

use serde::{Deserialize, Serialize};

use super::Pinning;
use crate::ranges::parse_list;
use crate::{Object, RangeSet, Topology};

/// More CPUs than any host has. A longer list is a mistake.
const MAX_LISTED: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntelPinning {
    size: Size,
    order: Order,
    /// Only the first hardware thread of each core is used.
    is_by_core: bool,
    /// The kernel's numbers of the CPUs that no rank may use.
    excluded: RangeSet,
}

/// The size of a domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Size {
    /// The host is divided evenly among its ranks.
    #[default]
    Auto,
    Cpus(usize),
    Object(Object),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Order {
    /// Each NUMA domain gets an equal number of consecutive ranks.
    #[default]
    Bunch,
    /// As `Bunch`, and no two ranks share a core while one is free.
    Spread,
    /// Consecutive ranks go to different NUMA domains.
    Scatter,
    Compact,
    /// By the kernel's numbers.
    Range,
    Strided(Stride),
}

/// The CPUs are divided into groups of `grain` CPUs. Every `shift`-th group is taken first, then
/// the group after each of those, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stride {
    grain: Amount,
    shift: Amount,
    /// How many groups move from the start of the list to its end: before the reordering, and after
    /// it.
    offsets: [Amount; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Amount {
    Number(usize),
    /// The CPUs of an object, divided by a number.
    Part(Object, usize),
}

/// The name of a variable whose value is not understood.
#[derive(Debug)]
pub struct BadVariable(pub &'static str);

impl IntelPinning {
    /// What the variables ask for. `None` if none of them is set.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Pinning>, BadVariable> {
        fn read<T>(
            variable: impl Fn(&str) -> Option<String>,
            name: &'static str,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, BadVariable> {
            let parse = |text: String| parse(&text.trim().to_lowercase()).ok_or(BadVariable(name));
            variable(name).map(parse).transpose()
        }
        let is_on = |text: &str| match text {
            "enable" | "disable" => Some(text == "enable"),
            _ => <bool as mca::Value>::parse(text.as_ref()),
        };
        if read(&variable, "I_MPI_PIN", is_on)? == Some(false) {
            return Ok(Some(Pinning::Unbound));
        }
        let order = read(&variable, "I_MPI_PIN_ORDER", Order::parse)?;
        let cell = |text: &str| ["core", "unit"].contains(&text).then_some(text == "core");
        let is_by_core = read(&variable, "I_MPI_PIN_CELL", cell)?;
        let excluded = read(&variable, "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", RangeSet::parse)?;
        let is_asked = order.is_some() || is_by_core.is_some() || excluded.is_some();
        let base = Self {
            size: Size::Auto,
            order: order.unwrap_or_default(),
            is_by_core: is_by_core.unwrap_or_default(),
            excluded: excluded.unwrap_or_default(),
        };

        let threads = variable("OMP_NUM_THREADS").and_then(|count| positive(count.trim()));
        let domain = read(&variable, "I_MPI_PIN_DOMAIN", |it| base.with_domain(it, threads))?;
        let list = |name| read(&variable, name, |text| base.with_list(text));
        let listed = list("I_MPI_PIN_PROCESSOR_LIST")?.or(list("I_MPI_PIN_PROCS")?);
        Ok(domain.or(listed).or(is_asked.then_some(Pinning::Intel(base))))
    }

    /// `socket`, `omp`, `4:compact`, or masks as in `[3,c]`.
    fn with_domain(&self, text: &str, threads: Option<usize>) -> Option<Pinning> {
        if let Some(masks) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let mut domains: Vec<_> = masks.split(',').map(mask).collect::<Option<_>>()?;
            domains.sort_by_key(|domain| domain.iter().next());
            return Some(Pinning::Listed(domains));
        }
        // Intel MPI 2021 takes a layout after the size, and binds in the same way for all three.
        let size = match text.split_once(':') {
            Some((size, "compact" | "scatter" | "platform")) => size,
            _ => text,
        };
        let size = match size {
            "auto" => Size::Auto,
            "omp" => threads.map_or(Size::Auto, Size::Cpus),
            _ => object(size).map(Size::Object).or(positive(size).map(Size::Cpus))?,
        };
        Some(Pinning::Intel(Self { size, ..self.clone() }))
    }

    /// `0,3,5-7`, `allcores:map=scatter` or `all:grain=2,shift=socket`. Each rank gets one CPU.
    fn with_list(&self, text: &str) -> Option<Pinning> {
        if let Some(ranges) = parse_list(text) {
            let cpus = ranges.into_iter().flatten().take(MAX_LISTED);
            let usable = cpus.filter(|&cpu| !self.excluded.contains(cpu));
            return Some(Pinning::Listed(usable.map(|cpu| (cpu..cpu + 1).into()).collect()));
        }
        let mut pinning =
            Self { size: Size::Cpus(1), order: Order::Compact, is_by_core: true, ..self.clone() };
        let [zero, one] = [0, 1].map(Amount::Number);
        let mut stride = Stride { grain: one, shift: one, offsets: [zero; 2] };
        for word in text.split([':', ',']).filter(|word| !word.is_empty()) {
            match word.split_once('=').unwrap_or((word, "")) {
                ("allcores", "") => {}
                ("all", "") => pinning.is_by_core = false,
                ("allsocks", "") => pinning.size = Size::Object(Object::Package),
                ("map", order) => pinning.order = Order::parse(order)?,
                (key, amount) => {
                    *match key {
                        "grain" => &mut stride.grain,
                        "shift" => &mut stride.shift,
                        "preoffset" => &mut stride.offsets[0],
                        "offset" | "postoffset" => &mut stride.offsets[1],
                        _ => return None,
                    } = Amount::parse(amount)?;
                    pinning.order = Order::Strided(stride);
                }
            }
        }
        Some(Pinning::Intel(pinning))
    }

    /// The positions of each domain, in the order in which `ranks` ranks take them.
    pub(super) fn cpus(&self, topology: &Topology, ranks: usize) -> Vec<RangeSet> {
        let unit = if self.is_by_core { Object::Core } else { Object::Thread };
        let mut cpus = Vec::from_iter(topology.objects(unit).iter().map(|it| it.start));
        cpus.retain(|&cpu| !self.excluded.contains(topology.os_number(cpu)));
        let object_of = |kind, cpu: u32| topology.meeting(kind, &(cpu..cpu + 1)).start;
        let in_same_object =
            |kind| move |a: &u32, b: &u32| object_of(kind, *a) == object_of(kind, *b);
        let size = match self.size {
            Size::Cpus(size) => size.min(cpus.len()),
            _ => cpus.len() / ranks,
        }
        .max(1);
        let into_domains = |cpus: &[u32]| -> Vec<RangeSet> {
            let set = |part: &[u32]| part.iter().copied().collect();
            match self.size {
                Size::Object(kind) => cpus.chunk_by(in_same_object(kind)).map(set).collect(),
                _ => cpus.chunks_exact(size).map(set).collect(),
            }
        };
        let first = |domain: &RangeSet| domain.iter().next().unwrap_or(0);
        let index_in_core =
            |cpu| cpu - topology.objects(Object::Core)[object_of(Object::Core, cpu)].start;
        let mut groups =
            Vec::from_iter(cpus.chunk_by(in_same_object(Object::Numa)).map(into_domains));
        if self.order != Order::Bunch {
            groups.iter_mut().for_each(|it| it.sort_by_key(|it| index_in_core(first(it))));
        }
        let spans_groups = matches!(self.size, Size::Object(kind) if kind < Object::Numa)
            || groups.iter().any(Vec::is_empty);

        match self.order {
            Order::Strided(stride) => stride.reorder(&mut cpus, topology),
            Order::Range if matches!(self.size, Size::Object(_)) => {
                let mut domains = into_domains(&cpus);
                domains.sort_by_key(|domain| topology.os_number(first(domain)));
                return domains;
            }
            Order::Range => cpus.sort_by_key(|&cpu| topology.os_number(cpu)),
            _ if spans_groups => {}
            Order::Scatter => return interleave(groups),
            Order::Bunch | Order::Spread => {
                let count = groups.len();
                let share = |(index, domains): (usize, &Vec<RangeSet>)| {
                    domains.get(..(ranks + count - 1 - index) / count).map(<[_]>::to_vec)
                };
                if let Some(shares) =
                    Option::<Vec<_>>::from_iter(groups.iter().enumerate().map(share))
                {
                    return shares.concat();
                }
            }
            Order::Compact => {}
        }
        into_domains(&cpus)
    }
}

impl Order {
    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "bunch" => Self::Bunch,
            "spread" => Self::Spread,
            "scatter" => Self::Scatter,
            "compact" => Self::Compact,
            "range" => Self::Range,
            _ => return None,
        })
    }
}

impl Stride {
    fn reorder(self, cpus: &mut Vec<u32>, topology: &Topology) {
        let count = |amount, grain: usize| match amount {
            Amount::Number(number) => number,
            Amount::Part(kind, parts) => {
                cpus.len() / topology.objects(kind).len().max(1) / parts / grain
            }
        };
        let grain = count(self.grain, 1).max(1);
        let shift = count(self.shift, grain).max(1);
        let mut grains = Vec::from_iter(cpus.chunks(grain));
        let [before, after] = self.offsets.map(|it| count(it, grain) % grains.len().max(1));
        grains.rotate_left(before);
        let mut grains = interleave(grains.chunks(shift).map(<[_]>::to_vec).collect());
        grains.rotate_left(after);
        *cpus = grains.concat();
    }
}

impl Amount {
    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "fine" => Self::Part(Object::Thread, 1),
            "half" | "mid" => Self::Part(Object::Package, 2),
            "third" => Self::Part(Object::Package, 3),
            "quarter" => Self::Part(Object::Package, 4),
            "octavo" => Self::Part(Object::Package, 8),
            _ => object(text)
                .map(|kind| Self::Part(kind, 1))
                .or(text.parse().ok().map(Self::Number))?,
        })
    }
}

/// The first item of each list, then the second of each, and so on.
fn interleave<T>(lists: Vec<Vec<T>>) -> Vec<T> {
    let mut items = Vec::from_iter(lists.into_iter().flat_map(|list| list.into_iter().enumerate()));
    items.sort_by_key(|&(index, _)| index);
    items.into_iter().map(|(_, item)| item).collect()
}

fn object(word: &str) -> Option<Object> {
    Some(match word {
        "node" => Object::Node,
        "socket" | "sock" => Object::Package,
        "numa" => Object::Numa,
        "cache" | "cache3" => Object::L3,
        "cache2" => Object::L2,
        "cache1" => Object::L1,
        "core" => Object::Core,
        _ => return None,
    })
}

fn positive(text: &str) -> Option<usize> {
    text.parse().ok().filter(|&count| count > 0)
}

/// The numbers of the bits that are set in a hexadecimal mask of any length.
fn mask(text: &str) -> Option<RangeSet> {
    let digits = text.trim().trim_start_matches("0x").chars().rev().map(|it| it.to_digit(16));
    let digits: Vec<u32> = digits.collect::<Option<_>>()?;
    let is_set = |bit: &u32| digits[*bit as usize / 4] >> (bit % 4) & 1 == 1;
    Some(RangeSet::from_iter((0..digits.len() as u32 * 4).filter(is_set)))
        .filter(|it| !it.is_empty())
}
