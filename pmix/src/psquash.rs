//! Integer squashing: how PMIx's formats write numbers.

use crate::Malformed;

pub(crate) static FRAMEWORK: mca::Framework<Coding> = mca::Framework::new(
    "psquash",
    "PMIx's integer codings",
    &[
        &mca::Component::new("flex128", "Variable length, for format v41", Coding::Flexible),
        &mca::Component::new("native", "Fixed width, for format v3", Coding::Fixed),
    ],
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    /// Groups of seven bits go low group first, and a ninth byte carries eight. A signed number
    /// moves its sign to the lowest bit beforehand.
    Flexible,
    /// Big-endian, in as many bytes as the C type has.
    Fixed,
}

const MORE: u8 = 0x80;
const SHORT_GROUPS: u32 = 8;

impl Coding {
    pub fn put_unsigned(self, out: &mut Vec<u8>, mut value: u64, width: usize) {
        if self == Self::Fixed {
            return out.extend_from_slice(&value.to_be_bytes()[8 - width..]);
        }
        for _ in 0..SHORT_GROUPS {
            if value < MORE.into() {
                break;
            }
            out.push(value as u8 | MORE);
            value >>= 7;
        }
        out.push(value as u8);
    }

    pub fn put_signed(self, out: &mut Vec<u8>, value: i64, width: usize) {
        let coded = if self == Self::Fixed { value } else { (value << 1) ^ (value >> 63) };
        self.put_unsigned(out, coded as u64, width);
    }

    pub fn take_unsigned(self, input: &mut &[u8], width: usize) -> Result<u64, Malformed> {
        if self == Self::Fixed {
            return Ok(input
                .split_off(..width)
                .ok_or(Malformed)?
                .iter()
                .fold(0, |value, &byte| value << 8 | u64::from(byte)));
        }
        let mut value = 0;
        for group in 0..=SHORT_GROUPS {
            let byte = *input.split_off_first().ok_or(Malformed)?;
            value |=
                u64::from(if group < SHORT_GROUPS { byte & !MORE } else { byte }) << (7 * group);
            if byte & MORE == 0 {
                break;
            }
        }
        if value.checked_shr(8 * width as u32).unwrap_or(0) == 0 {
            Ok(value)
        } else {
            Err(Malformed)
        }
    }

    pub fn take_signed(self, input: &mut &[u8], width: usize) -> Result<i64, Malformed> {
        let (coded, unused) = (self.take_unsigned(input, width)?, 64 - 8 * width);
        Ok(match self {
            Self::Fixed => (coded << unused) as i64 >> unused,
            Self::Flexible => (coded >> 1) as i64 ^ -((coded & 1) as i64),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_bytes_are_those_of_libpmix() {
        let written = |coding: Coding| {
            let mut out = Vec::new();
            coding.put_signed(&mut out, -46, 4);
            coding.put_unsigned(&mut out, 300, 2);
            coding.put_unsigned(&mut out, u64::MAX, 8);
            out
        };
        assert_eq!(written(Coding::Flexible), [[91, 0xac, 2].as_slice(), &[0xff; 9]].concat());
        assert_eq!(
            written(Coding::Fixed),
            [[0xff, 0xff, 0xff, 0xd2, 1, 44].as_slice(), &[0xff; 8]].concat()
        );
    }

    proptest! {
        #[test]
        fn numbers_survive_the_round_trip(number: i64, shift in 0..16usize, width in prop::sample::select(&[2, 4, 8][..])) {
            for coding in [Coding::Flexible, Coding::Fixed] {
                let (mut out, number) = (Vec::new(), number >> (64 - 8 * width + shift));
                coding.put_signed(&mut out, number, width);
                let mut input = out.as_slice();
                prop_assert_eq!(coding.take_signed(&mut input, width), Ok(number));
                prop_assert!(input.is_empty());
            }
        }
    }
}
