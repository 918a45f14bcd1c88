//! "Regular expressions": PMIx's short forms for a job's list of nodes, and for the ranks on each.
//!
//! `pmix[n[2:1-4],head]` has a stem, a count of digits and ranges, and `pmix[0-3;4-7]` has ranges
//! for each node. `raw:` is followed by the plain list.

use mca::{Component, Framework};
use rmaps::RangeSet;
use serde::{Deserialize, Serialize};

pub(crate) static FRAMEWORK: Framework<Form> = Framework::new(
    "preg",
    "PMIx's maps of nodes and ranks",
    &[
        &Component::new("native", "With ranges", Form::Native),
        &Component::new("raw", "Plain lists", Form::Raw),
    ],
)
.shared_with_libpmix(&["compress"]);

/// The most names that a map may expand to.
const MAX_NAMES: usize = 1 << 20;
const MAX_NAME_LENGTH: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Form {
    Native,
    Raw,
}

impl Form {
    pub fn nodes(self, names: &[String]) -> String {
        if self == Self::Raw {
            return format!("raw:{}", names.join(","));
        }
        let numbered = Vec::from_iter(names.iter().map(|name| (name, split(name))));
        let follows = |a: Option<(&str, usize, u32)>, b| {
            a.is_some_and(|(stem, digits, number)| Some((stem, digits, number + 1)) == b)
        };
        let run = |run: &[(&String, _)]| match run {
            [(_, Some((stem, digits, first))), .., (_, Some((_, _, last)))] => {
                format!("{stem}[{digits}:{first}-{last}]")
            }
            _ => run[0].0.clone(),
        };
        format!(
            "pmix[{}]",
            Vec::from_iter(numbered.chunk_by(|a, b| follows(a.1, b.1)).map(run)).join(",")
        )
    }

    pub fn ranks(self, nodes: impl Iterator<Item = RangeSet>) -> String {
        let plain =
            |ranks: RangeSet| Vec::from_iter(ranks.iter().map(|it| it.to_string())).join(",");
        match self {
            Self::Raw => format!("raw:{}", Vec::from_iter(nodes.map(plain)).join(";")),
            Self::Native => {
                format!("pmix[{}]", Vec::from_iter(nodes.map(|it| it.to_string())).join(";"))
            }
        }
    }
}

/// A stem, and the width and value of the number that ends the name.
fn split(name: &str) -> Option<(&str, usize, u32)> {
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
    let number =
        name[stem.len()..].parse().ok().filter(|&it| it < u32::MAX - 1 && !stem.is_empty())?;
    Some((stem, name.len() - stem.len(), number))
}

/// The names in either form, or in a plain list.
pub(crate) fn parse_nodes(map: &str) -> Option<Vec<String>> {
    let Some(mut rest) = map.strip_prefix("pmix[") else {
        return Some(
            map.strip_prefix("raw:")
                .unwrap_or(map)
                .split(',')
                .take(MAX_NAMES)
                .map(str::to_owned)
                .collect(),
        );
    };
    rest = rest.strip_suffix(']')?;
    let mut names = Vec::new();
    while !rest.is_empty() {
        let (stem, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        let Some(after) = after.strip_prefix('[') else {
            names.push(stem.to_owned());
            rest = after.strip_prefix(',').unwrap_or(after);
            continue;
        };
        let (inside, after) = after.split_once(']')?;
        let (suffix, after) = after.split_once(',').unwrap_or((after, ""));
        let (digits, ranges) = inside.split_once(':')?;
        let digits: usize = digits.parse::<u8>().ok()?.into();
        for range in ranges.split(',') {
            for number in RangeSet::parse(range)?.iter() {
                if names.len() >= MAX_NAMES || stem.len() + digits + suffix.len() > MAX_NAME_LENGTH
                {
                    return None;
                }
                names.push(format!("{stem}{number:0digits$}{suffix}"));
            }
        }
        rest = after;
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn maps_have_libpmixs_form() {
        let names = ["n08", "n09", "n10", "head", "n2", "n1"].map(String::from);
        assert_eq!(Form::Native.nodes(&names), "pmix[n[2:8-10],head,n2,n1]");
        assert_eq!(parse_nodes("pmix[a[1:1-2,7]-ib,b]").unwrap(), ["a1-ib", "a2-ib", "a7-ib", "b"]);
        assert_eq!(parse_nodes("pmix[a[1:0-4000000000]]"), None);
        let ranks = || ["0-2", "3,5"].into_iter().filter_map(RangeSet::parse);
        assert_eq!(
            [Form::Native.ranks(ranks()), Form::Raw.ranks(ranks())],
            ["pmix[0-2;3,5]", "raw:0,1,2;3,5"]
        );
    }

    proptest! {
        #[test]
        fn no_name_and_no_order_is_altered(names in prop::collection::vec("[a9:.]{1,2}0?[019]?[019]?", 1..30)) {
            for form in [Form::Native, Form::Raw] {
                prop_assert_eq!(parse_nodes(&form.nodes(&names)), Some(names.clone()));
            }
        }
    }
}
