//! Showing equal answers once, behind the ranks that gave them.

use std::collections::BTreeMap;

use rmaps::{RangeSet, Rank};

/// A hexadecimal number with this many digits is taken for an address, which differs between processes.
const ADDRESS_DIGITS: usize = 12;
/// What stands before a number that differs between processes, its radix, and its least length.
const VARYING: [(&str, u32, usize); 3] =
    [("0x", 16, ADDRESS_DIGITS), ("LWP ", 10, 1), ("process ", 10, 1)];

/// The answers that have not been shown yet.
#[derive(Debug, Default)]
pub struct Answers(BTreeMap<Rank, String>);

impl Answers {
    pub fn add(&mut self, rank: Rank, text: &str) {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        lines.for_each(|line| self.0.entry(rank).or_default().extend([line, "\n"]));
    }

    /// Unless `are_exact`, answers that differ only in addresses and process ids count as equal.
    /// Those numbers are then shown as `...`.
    pub fn take(&mut self, are_exact: bool) -> String {
        let mut groups = BTreeMap::<String, Vec<(Rank, String)>>::new();
        for (rank, text) in std::mem::take(&mut self.0) {
            let key = if are_exact { text.clone() } else { without_varying_numbers(&text) };
            groups.entry(key).or_default().push((rank, text));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, members)| members[0].0);
        let show = |(key, members): &(String, Vec<(Rank, String)>)| {
            let ranks = RangeSet::from_iter(members.iter().map(|(rank, _)| rank.0));
            let first = &members[0].1;
            let text = if members.iter().all(|(_, text)| text == first) { first } else { key };
            String::from_iter(text.lines().map(|line| format!("[{ranks}] {line}\n")))
        };
        groups.iter().map(show).collect()
    }
}

fn without_varying_numbers(text: &str) -> String {
    VARYING.iter().fold(text.to_owned(), |text, &(start, radix, least)| {
        let mut pieces = text.split(start);
        let mut result = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|it: char| it.is_digit(radix));
            match piece.len() - rest.len() >= least {
                true => result.extend([start, "...", rest]),
                false => result.extend([start, piece]),
            }
        }
        result
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(texts: &[&str], are_exact: bool) -> String {
        let mut answers = Answers::default();
        (0..).zip(texts).for_each(|(rank, text)| answers.add(Rank(rank), text));
        answers.take(are_exact)
    }

    #[test]
    fn equal_answers_are_shown_once_in_the_order_of_their_ranks() {
        assert_eq!(merged(&["b", "b\n", "\na\nc", "b", ""], true), "[0-1,3] b\n[2] a\n[2] c\n");
    }

    #[test]
    fn addresses_are_hidden_only_where_they_differ() {
        let texts = ["p=0x7ffc853ad370 (LWP 7)", "p=0x7ffd00000010 (LWP 81)", "p=0x0 (LWP 9)"];
        assert_eq!(merged(&texts, false), "[0-1] p=0x... (LWP ...)\n[2] p=0x0 (LWP 9)\n");
        assert_eq!(merged(&texts, true).lines().count(), 3);
    }
}
