//! Integer squashing: the variable-length coding of PMIx's newer formats.
//!
//! Groups of seven bits go low group first, and a ninth byte carries eight. A signed number moves
//! its sign to the lowest bit beforehand.

use crate::Malformed;

pub(crate) static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "psquash",
    "PMIx's integer codings",
    &[&mca::Component::new("flex128", "Variable length", ())],
)
.shared_with_libpmix(&["native"]);

const MORE: u8 = 0x80;
const SHORT_GROUPS: u32 = 8;

pub(crate) fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    for _ in 0..SHORT_GROUPS {
        if value < MORE.into() {
            break;
        }
        out.push(value as u8 | MORE);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub(crate) fn take_unsigned(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for group in 0..SHORT_GROUPS {
        let byte = *input.split_off_first().ok_or(Malformed)?;
        value |= u64::from(byte & !MORE) << (7 * group);
        if byte & MORE == 0 {
            return Ok(value);
        }
    }
    let last = *input.split_off_first().ok_or(Malformed)?;
    Ok(value | u64::from(last) << (7 * SHORT_GROUPS))
}

pub(crate) fn take_signed(input: &mut &[u8]) -> Result<i64, Malformed> {
    let coded = take_unsigned(input)?;
    Ok((coded >> 1) as i64 ^ -((coded & 1) as i64))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_bytes_are_those_of_libpmix() {
        let mut out = Vec::new();
        put_signed(&mut out, 1);
        put_signed(&mut out, -46);
        put_unsigned(&mut out, 300);
        put_unsigned(&mut out, u64::MAX);
        assert_eq!(out, [[2, 91, 0xac, 2].as_slice(), &[0xff; 9]].concat());
    }

    proptest! {
        #[test]
        fn numbers_survive_the_round_trip(number: i64, shift in 0..64) {
            let mut out = Vec::new();
            put_signed(&mut out, number >> shift);
            let mut input = out.as_slice();
            prop_assert_eq!(take_signed(&mut input), Ok(number >> shift));
            prop_assert!(input.is_empty());
        }
    }
}
