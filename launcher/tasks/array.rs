//! The values of `--array`.

/// A list of numbers and ranges, such as `1,5,10-20:2`.
#[derive(Clone, Debug)]
pub struct Array {
    ranges: Vec<Range>,
    total: u64,
}

#[derive(Clone, Copy, Debug)]
struct Range {
    first: u64,
    step: u64,
    count: u64,
    /// Values are padded with zeros to this many digits.
    width: usize,
}

impl Array {
    pub const EXPECTED: &str = "numbers and rising ranges, such as 1-500, 0-10:2 or 1,5,9-12";

    pub fn parse(text: &str) -> Option<Self> {
        let ranges: Vec<_> = text.split(',').map(Range::parse).collect::<Option<_>>()?;
        let total = ranges.iter().try_fold(0, |sum, range| range.count.checked_add(sum))?;
        Some(Self { ranges, total })
    }

    /// How many values there are.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn into_values(self) -> impl Iterator<Item = String> {
        self.ranges.into_iter().flat_map(|Range { first, step, count, width }| {
            (0..count).map(move |index| format!("{:0width$}", first + index * step))
        })
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, rest) = text.split_once('-').unwrap_or((text, text));
        let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
        let padded = [first, last].into_iter().filter(|it| it.starts_with('0'));
        let width = padded.map(str::len).max().unwrap_or(0);
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        let count = last.checked_sub(first)?.checked_div(step)?.checked_add(1)?;
        Some(Self { first, step, count, width })
    }
}

/// Accepts only digits. The cap on their count keeps the padding within what `format!` allows.
fn number(text: &str) -> Option<u64> {
    let is_plain = text.len() <= 255 && text.bytes().all(|it| it.is_ascii_digit());
    text.parse().ok().filter(|_| is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_ranges_steps_and_padding_give_their_values() {
        for (text, expected) in [
            ("0", "0"),
            ("0-10:2", "0 2 4 6 8 10"),
            ("1-10:4", "1 5 9"),
            ("1,5,9-12", "1 5 9 10 11 12"),
            ("7,3-3,7", "7 3 7"),
            ("098-101,007", "098 099 100 101 007"),
            ("0-010:5", "000 005 010"),
            ("18446744073709551614-18446744073709551615:9", "18446744073709551614"),
        ] {
            let array = Array::parse(text).unwrap();
            assert_eq!(array.total(), expected.split(' ').count() as u64, "{text}");
            assert_eq!(Vec::from_iter(array.into_values()).join(" "), expected);
        }
    }

    #[test]
    fn mistakes_are_refused() {
        let texts =
            ["", "5-1", "1-5:0", "1,", "1-", "-1", "+1", "5:2", "1-2-3", "1-9%2", "1, 2", "a"];
        let too_many = ["0-18446744073709551615", "1-18446744073709551615,1"];
        for text in texts.into_iter().chain(too_many).chain([&*"0".repeat(70_000)]) {
            assert!(Array::parse(text).is_none(), "{text}");
        }
    }
}
