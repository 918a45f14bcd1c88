//! Cutting a rank's output at line ends, so that lines of different ranks never mix.

use std::mem;

/// A longer line is let out in parts.
const MAX_LINE: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Lines {
    unfinished: Vec<u8>,
    /// The present line is past the cap. Holding more of it back would only cost memory.
    overlong: bool,
}

impl Lines {
    /// Takes in `bytes`, and returns what may go out now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (finished, rest) =
            bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        if finished.is_empty() {
            self.unfinished.extend_from_slice(rest);
            self.overlong |= self.unfinished.len() >= MAX_LINE;
            return if self.overlong { self.flush() } else { Vec::new() };
        }
        self.overlong = false;
        self.unfinished.reserve_exact(finished.len());
        self.unfinished.extend_from_slice(finished);
        mem::replace(&mut self.unfinished, rest.to_vec())
    }

    pub fn is_waiting(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn flush(&mut self) -> Vec<u8> {
        mem::take(&mut self.unfinished)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_line_waits_until_it_reaches_the_cap() {
        let mut lines = Lines::default();
        assert!(lines.push(&vec![b'x'; MAX_LINE - 1]).is_empty());
        assert_eq!(lines.push(b"x").len(), MAX_LINE);
        assert_eq!(lines.push(b"x"), b"x");
        assert_eq!(lines.push(b"\ny"), b"\n");
        assert!(lines.push(b"y").is_empty());
    }

    proptest! {
        #[test]
        fn only_whole_lines_go_out_and_no_byte_is_lost(writes in prop::collection::vec("[ab\n]{0,5}", 0..20)) {
            let (mut lines, mut seen) = (Lines::default(), Vec::new());
            for write in &writes {
                seen.extend(lines.push(write.as_bytes()));
                prop_assert!(seen.is_empty() || seen.ends_with(b"\n"));
                prop_assert!(!lines.unfinished.contains(&b'\n'));
            }
            seen.extend(lines.flush());
            prop_assert_eq!(seen, writes.concat().into_bytes());
        }
    }
}
