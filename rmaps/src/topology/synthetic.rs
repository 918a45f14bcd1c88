//! hwloc's synthetic descriptions, such as `pack:2 numa:1 l3:2 core:4 pu:2`.
//!
//! hwloc has no syntax for kinds of cores. prun adds one: `pu:1(efficiency=8-15)` names the
//! efficiency cores.

use super::{GROUPS, Object, Thread, Topology};
use crate::RangeSet;

const MAX_THREADS: u32 = 1 << 16;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mistake {
    #[error("{0:?} is not a level such as pack:2, numa:1, l3:2, core:4 or pu:2")]
    Level(String),
    #[error("the last level must be pu")]
    NoThreads,
    #[error("it is past the cap of {MAX_THREADS} hardware threads")]
    TooLarge,
    #[error("indexes= must list a different number for each pu")]
    Indexes,
    #[error("efficiency= must list numbers, as in 8-15")]
    Efficiency,
}

impl Topology {
    pub fn described(description: &str) -> Result<Self, Mistake> {
        let description = description.to_ascii_lowercase();
        // How many objects of each kind the whole node has.
        let (mut counts, mut total) = ([None; GROUPS.len()], 1u32);
        let (mut last, mut indexes, mut efficient) = (None, None, None);
        for word in words(&description) {
            let (level, attributes) =
                word.trim_matches(['[', ']', ')']).split_once('(').unwrap_or((word, ""));
            let mistake = || Mistake::Level(word.to_owned());
            // Memory in brackets is attached to the level before it.
            let (name, arity) = if word.starts_with('[') {
                ("numa", "1")
            } else {
                level.split_once(':').ok_or_else(mistake)?
            };
            let arity = arity.parse().ok().filter(|&arity| arity > 0).ok_or_else(mistake)?;
            total = total
                .checked_mul(arity)
                .filter(|&total| total <= MAX_THREADS)
                .ok_or(Mistake::TooLarge)?;
            last = match name.replace("cache", "").as_str() {
                "pack" | "package" | "socket" => Some(Object::Package),
                "numa" | "numanode" | "node" => Some(Object::Numa),
                "l3" | "l3u" => Some(Object::L3),
                "l2" | "l2u" | "l2d" => Some(Object::L2),
                "l1" | "l1u" | "l1d" => Some(Object::L1),
                "core" => Some(Object::Core),
                "pu" => Some(Object::Thread),
                "machine" | "group" | "die" | "l4" | "l1i" => None,
                _ => return Err(mistake()),
            };
            if let Some(level) = GROUPS.iter().position(|&it| Some(it) == last) {
                counts[level] = Some(total);
            }
            let attribute = |key| attributes.split_whitespace().find_map(|it| it.strip_prefix(key));
            (indexes, efficient) = (attribute("indexes="), attribute("efficiency="));
        }
        if last != Some(Object::Thread) {
            return Err(Mistake::NoThreads);
        }

        let numbers: Vec<u32> = match indexes {
            Some(list) => {
                list.split(',').map_while(|it| it.parse::<u16>().ok().map(u32::from)).collect()
            }
            None => (0..total).collect(),
        };
        if numbers.len() != total as usize
            || RangeSet::from_iter(numbers.clone()).iter().count() != numbers.len()
        {
            return Err(Mistake::Indexes);
        }
        let efficient = efficient.map_or(Some(RangeSet::default()), RangeSet::parse);
        let efficient = efficient.ok_or(Mistake::Efficiency)?;
        let thread = |(logical, os)| {
            let keys = counts.map(|count| Some(logical / (total / count?)));
            (keys, Thread { logical, os, is_efficient: efficient.contains(os) })
        };
        Ok(Self::new(&Vec::from_iter((0..).zip(numbers).map(thread))))
    }
}

/// Splits at the blanks that are outside parentheses.
fn words(description: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let words = description.split(move |letter: char| {
        inside = (inside || letter == '(') && letter != ')';
        !inside && letter.is_whitespace()
    });
    words.filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_lstopo_exports_is_understood() {
        let exported = "Package:2 [NUMANode(memory=1024)] L3Cache:1(size=8192) Core:2 PU:2";
        assert_eq!(
            Topology::described(exported),
            Topology::described("pack:2 numa:1 l3:1 core:2 pu:2")
        );
    }

    #[test]
    fn a_mistake_is_named() {
        for (description, mistake) in [
            ("pack:2 banana:2 pu:1", Mistake::Level("banana:2".into())),
            ("core:0 pu:1", Mistake::Level("core:0".into())),
            ("core:2", Mistake::NoThreads),
            ("pack:99999 core:99999 pu:2", Mistake::TooLarge),
            ("core:2 pu:1(indexes=1,1)", Mistake::Indexes),
        ] {
            assert_eq!(Topology::described(description), Err(mistake));
        }
    }
}
