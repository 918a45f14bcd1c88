//! Sets of CPUs or ranks, which are written as `0-3,7`.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A set of numbers, stored as ascending ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RangeSet(Box<[Range<u32>]>);

impl RangeSet {
    pub fn parse(text: &str) -> Option<Self> {
        parse_list(text).map(Self::from_iter)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.0.iter().cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ranges().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, number: u32) -> bool {
        self.overlaps(&(number..number + 1))
    }

    pub fn overlaps(&self, range: &Range<u32>) -> bool {
        let next = self.0.partition_point(|it| it.end <= range.start);
        self.0.get(next).is_some_and(|it| it.start < range.end)
    }

    /// The range from the lowest member to the highest.
    pub(crate) fn span(&self) -> Option<Range<u32>> {
        Some(self.0.first()?.start..self.0.last()?.end)
    }
}

/// The items of a list, in the order in which they were written.
pub(crate) fn parse_list(text: &str) -> Option<Vec<Range<u32>>> {
    let item = |item: &str| {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        let range = low.trim().parse().ok()?..high.trim().parse::<u32>().ok()?.checked_add(1)?;
        (!range.is_empty()).then_some(range)
    };
    text.split(',').map(item).collect()
}

impl From<Range<u32>> for RangeSet {
    fn from(range: Range<u32>) -> Self {
        Self::from_iter([range])
    }
}

impl FromIterator<Range<u32>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges.into())
    }
}

impl FromIterator<u32> for RangeSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        numbers.into_iter().map(|number| number..number + 1).collect()
    }
}

impl fmt::Display for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = |range: &Range<u32>| match range.len() {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        };
        f.pad(&Vec::from_iter(self.0.iter().map(item)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_list_is_sorted_and_merged_or_refused() {
        assert_eq!(RangeSet::parse("7,2-4, 0-2,5\n").unwrap().to_string(), "0-5,7");
        for bad in ["", "3-1", "1,", "a", "-1", "0-4294967295"] {
            assert_eq!(RangeSet::parse(bad), None, "{bad}");
        }
    }

    proptest! {
        #[test]
        fn a_set_survives_being_written(plain in prop::collection::btree_set(0..40u32, 1..30)) {
            let set = RangeSet::parse(&RangeSet::from_iter(plain.clone()).to_string()).unwrap();
            prop_assert!(set.iter().eq(plain.iter().copied()));
            prop_assert!((0..41).all(|it| set.contains(it) == plain.contains(&it)));
        }
    }
}
