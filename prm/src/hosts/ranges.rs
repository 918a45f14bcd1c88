//! Host names with ranges, such as `rack[1-2]n[01-16]`: expanding them, and folding names back.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_HOSTS, Mistake};

/// The longest name that DNS allows.
const MAX_NAME_LENGTH: usize = 255;

/// Splits at the commas and blanks that are outside brackets.
pub(crate) fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let items = list.split(move |letter: char| {
        inside = (inside || letter == '[') && letter != ']';
        !inside && (letter == ',' || letter.is_whitespace())
    });
    items.filter(|item| !item.is_empty())
}

/// Expands one pattern, and fails if it has more than `remaining` names. The last range varies
/// fastest. Numbers are padded to the width of the low end of their range.
pub(crate) fn expand(pattern: &str, remaining: usize) -> Result<Vec<String>, Mistake> {
    let malformed = || Mistake::Range(pattern.to_owned());
    let mut parts = Vec::new();
    let (mut rest, mut count, mut length) = (pattern, 1usize, 0);
    while let Some((text, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or_else(malformed)?;
        let ranges: Vec<_> =
            inside.split(',').map(Range::parse).collect::<Option<_>>().ok_or_else(malformed)?;
        count = count.saturating_mul(
            ranges.iter().fold(0, |sum: usize, range| sum.saturating_add(range.len())),
        );
        length += text.len() + ranges.iter().map(|range| range.width).max().unwrap_or(0);
        parts.push((text, ranges));
        rest = after;
    }
    if count > remaining.min(MAX_HOSTS) {
        return Err(Mistake::TooMany);
    }
    if length + rest.len() > MAX_NAME_LENGTH {
        return Err(Mistake::Name(pattern.chars().take(40).chain(['…']).collect()));
    }
    let mut names = vec![String::new()];
    for (text, ranges) in parts {
        let numbers: Vec<_> = ranges.iter().flat_map(Range::numbers).collect();
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
            .collect();
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

struct Range {
    low: usize,
    high: usize,
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let (low, high) = (low.trim(), high.trim());
        // A number too large to hold is certainly past the cap.
        let number = |text: &str| is_number(text).then(|| text.parse().unwrap_or(usize::MAX));
        let range = Self { low: number(low)?, high: number(high)?, width: low.len() };
        (range.low <= range.high && range.low < usize::MAX).then_some(range)
    }

    fn len(&self) -> usize {
        (self.high - self.low).saturating_add(1)
    }

    fn numbers(&self) -> impl Iterator<Item = String> {
        (self.low..=self.high).map(|number| format!("{number:00$}", self.width))
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A short form of a set of names, such as `head,n[1-40]` or `n[1-40].example`.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut groups = BTreeMap::<(&str, Option<&str>), BTreeSet<(usize, usize)>>::new();
    for name in names {
        let (numbered, domain) = split_off_domain(name);
        let stem = numbered.trim_end_matches(|letter: char| letter.is_ascii_digit());
        match numbered[stem.len()..].parse() {
            Ok(number) if !name.contains(':') => {
                _ = groups
                    .entry((stem, Some(domain)))
                    .or_default()
                    .insert((numbered.len() - stem.len(), number))
            }
            _ => _ = groups.entry((name, None)).or_default(),
        }
    }
    let format_group =
        |((stem, domain), members): ((_, Option<&str>), BTreeSet<(usize, usize)>)| {
            let mut ranges: Vec<Range> = Vec::new();
            for &(width, number) in &members {
                let digits = number.to_string().len();
                match ranges.last_mut() {
                    Some(last)
                        if number.checked_sub(1) == Some(last.high)
                            && last.width.max(digits) == width =>
                    {
                        last.high = number
                    }
                    _ => ranges.push(Range { low: number, high: number, width }),
                }
            }
            let text = |&Range { low, high, width }: &Range| match low == high {
                true => format!("{low:0width$}"),
                false => format!("{low:0width$}-{high:0width$}"),
            };
            let ranges = ranges.iter().map(text).collect::<Vec<_>>().join(",");
            let ranges = if members.len() > 1 { format!("[{ranges}]") } else { ranges };
            format!("{stem}{ranges}{}", domain.unwrap_or_default())
        };
    groups.into_iter().map(format_group).collect::<Vec<_>>().join(",")
}

/// Splits `n1.example` into `n1` and `.example`. A name stays whole if it is an address, or if no
/// number comes before its first dot.
fn split_off_domain(name: &str) -> (&str, &str) {
    let (first, domain) = name.split_at(name.find('.').unwrap_or(name.len()));
    let is_numbered = first.ends_with(|letter: char| letter.is_ascii_digit()) && !is_number(first);
    if is_numbered { (first, domain) } else { (name, "") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names(list: &str) -> Result<Vec<String>, Mistake> {
        Ok(split(list).map(|item| expand(item, MAX_HOSTS)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    #[test]
    fn ranges_keep_their_order_width_and_repeats() {
        assert_eq!(names("n[1-3,7],,m5 m5").unwrap(), ["n1", "n2", "n3", "n7", "m5", "m5"]);
        assert_eq!(
            names("n[08-10],n[9-10],n[3,1]").unwrap(),
            ["n08", "n09", "n10", "n9", "n10", "n3", "n1"]
        );
        assert_eq!(names("r[1-2]n[1-2]-ib").unwrap(), ["r1n1-ib", "r1n2-ib", "r2n1-ib", "r2n2-ib"]);
    }

    #[test]
    fn malformed_and_huge_ranges_are_refused() {
        for bad in ["n[3-1]", "n[]", "n[a-c]", "n[1-5:2]", "n[1-2", "n[+1]"] {
            assert_eq!(names(bad), Err(Mistake::Range(bad.into())));
        }
        for huge in ["n[1-9999999999]", "n[0-99999999999999999999999]", "a[1-9999]b[1-9999]"] {
            assert_eq!(names(huge), Err(Mistake::TooMany));
        }
    }

    #[test]
    fn names_fold() {
        assert_eq!(
            fold(["n10", "n9", "head", "n2", "n1", "n1", "gpu07"]),
            "gpu07,head,n[1-2,9-10]"
        );
        assert_eq!(
            fold(["w-0.j.ns1", "w-1.j.ns1", "w-2.k", "10.0.0.1", "10.0.0.2"]),
            "10.0.0.[1-2],w-[0-1].j.ns1,w-2.k"
        );
    }

    proptest! {
        #[test]
        fn folding_loses_no_name(set in prop::collection::btree_set("[ab][01]?[0189]?[0189]?(\\.[c1])?", 1..30)) {
            let mut unfolded = names(&fold(set.iter().map(String::as_str))).unwrap();
            unfolded.sort();
            prop_assert_eq!(unfolded, Vec::from_iter(set));
        }
    }
}
