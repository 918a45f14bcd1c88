//! Packing against unpacking. Real clients judge the bytes themselves, in `tests/`.

use fastrand::Rng;

use super::shape::{Shape, shape};
use super::unpack::MAX_NESTING;
use super::*;

fn any_value(rng: &mut Rng, depth: u32) -> Value {
    let code = std::iter::repeat_with(|| rng.u16(..72))
        .find(|&it| shape(it).is_some_and(|it| depth < 4 || matches!(it, Shape::Byte)))
        .unwrap();
    Value { code, data: any_data(rng, shape(code).unwrap(), depth + 1) }
}

fn any_data(rng: &mut Rng, of: Shape, depth: u32) -> Data {
    let several =
        |rng: &mut Rng, of| (0..rng.usize(..3)).map(|_| any_data(rng, of, depth)).collect();
    match of {
        Shape::Nothing => Data::Nothing,
        Shape::Byte => Data::Number(rng.u8(..).into()),
        Shape::Unsigned(width) => Data::Number((rng.u64(..) >> (64 - 8 * width)) as i64),
        Shape::Signed(width) => Data::Number(rng.i64(..) >> (64 - 8 * width)),
        Shape::System(_) | Shape::Pid => Data::Number(rng.i32(0..).into()),
        Shape::Text if rng.bool() => Data::Nothing,
        Shape::Text | Shape::Blob => Data::text("x".repeat(rng.usize(..200))),
        Shape::Regex => Data::text(["raw:a,b", "pmix[n[1:1-2]]", "a"][rng.usize(..3)]),
        Shape::Typed => Data::Value(any_value(rng, depth).into()),
        Shape::Attribute => Data::Info(
            Info { key: "key".into(), flags: rng.u32(..), value: any_value(rng, depth) }.into(),
        ),
        Shape::Array => match any_value(rng, depth).code {
            code::UNDEFINED => Data::Array(code::UNDEFINED, Vec::new()),
            code => Data::Array(code, several(rng, shape(code).unwrap())),
        },
        Shape::Record(fields) => {
            Data::Several(fields.iter().map(|&field| any_data(rng, field, depth)).collect())
        }
        Shape::List(_, element) => Data::Several(several(rng, *element)),
    }
}

fn packed(format: Format, value: Value) -> Bytes {
    Packer::new(format).key_values(&[info("key", value)]).finish()
}

#[test]
fn every_type_survives_the_round_trip_and_the_other_format_and_no_prefix_passes() {
    for seed in 0..5000 {
        let value = any_value(&mut Rng::with_seed(seed), 0);
        let bytes = packed(Format::V41, value.clone());
        assert_eq!(
            Unpacker::new(Format::V41, &bytes).key_values(),
            Ok(vec![info("key", value.clone())]),
            "seed {seed}"
        );
        assert_eq!(
            Unpacker::new(Format::V41, &bytes.slice(..bytes.len() - 1)).key_values(),
            Err(Malformed),
            "seed {seed}"
        );
        let old = Format::V41.translate(bytes.clone(), Format::V3).unwrap();
        let expected = if Packer::new(Format::V3).knows(&value) { bytes } else { Bytes::new() };
        assert_eq!(Format::V3.translate(old, Format::V41), Ok(expected), "seed {seed}");
    }
}

#[test]
fn format_v3_announces_a_size() {
    assert_eq!(
        Packer::new(Format::V3).number(code::SIZE, 7).finish(),
        [0, 0, 0, 1, 0, 15, 0, 0, 0, 0, 0, 0, 0, 7].as_slice()
    );
}

#[test]
fn nesting_has_a_cap() {
    let nested = |levels| {
        let value = (0..levels).fold(Value::count(1), |inner, _| Value::infos([info("k", inner)]));
        Unpacker::new(Format::V41, &packed(Format::V41, value)).key_values().map(drop)
    };
    assert_eq!((nested(MAX_NESTING / 2 - 1), nested(MAX_NESTING / 2)), (Ok(()), Err(Malformed)));
}

#[test]
fn values_print() {
    let inner = [
        info("flag", Value::number(code::BOOL, 1)),
        info("who", Value::proc("job", 2)),
        info("text", Value::text("é")),
    ];
    assert_eq!(Value::infos(inner).to_string(), "[flag=true, who=[job, 2], text=é]");
}
