//! From bytes to values. Memory is allocated only for bytes that have arrived.

use bytes::Bytes;

use super::shape::{REGEX_PREFIXES, SIZE, Shape, shape};
use super::{Data, Format, Info, Infos, Value, WireProc, code};
use crate::Malformed;

/// Arrays may hold arrays, but no client goes beyond a few levels.
pub(super) const MAX_NESTING: u32 = 64;
/// A part takes one byte on the wire and forty in memory. This is room for a list of a million ranks.
const MAX_PARTS: usize = 1 << 22;

type Read<T> = Result<T, Malformed>;

/// Each public method reads items at the top level. Text and blobs share the buffer's memory.
#[derive(Clone, Debug)]
pub(crate) struct Unpacker<'a> {
    format: Format,
    whole: &'a Bytes,
    rest: &'a [u8],
    parts: usize,
}

impl<'a> Unpacker<'a> {
    pub fn new(format: Format, whole: &'a Bytes) -> Self {
        Self { format, whole, rest: whole, parts: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn item(&mut self, code: u16) -> Read<Data> {
        self.run(code, 1)?.pop().ok_or(Malformed)
    }

    pub fn number(&mut self, code: u16) -> Read<i64> {
        Ok(self.item(code)?.number())
    }

    /// A null string reads as an empty one.
    pub fn text(&mut self) -> Read<Bytes> {
        Ok(self.item(code::STRING)?.bytes())
    }

    /// A size, then the elements as one item, which is left out if there are none.
    pub fn array(&mut self, code: u16) -> Read<Vec<Data>> {
        match self.number(code::SIZE)? {
            0 => Ok(Vec::new()),
            size => self.run(code, size),
        }
    }

    pub fn procs(&mut self) -> Read<Vec<WireProc>> {
        Ok(self.array(code::PROC)?.iter().map(Data::wire_proc).collect())
    }

    pub fn infos(&mut self) -> Read<Infos> {
        Ok(Data::Several(self.array(code::INFO)?).infos())
    }

    /// All that is left.
    pub fn key_values(&mut self) -> Read<Vec<Info>> {
        let mut pairs = Vec::new();
        while !self.is_empty() {
            let pair = self.item(code::KEY_VALUE)?;
            let Data::Value(value) = pair.part(1) else { return Err(Malformed) };
            pairs.push(Info { key: pair.part(0).bytes(), flags: 0, value: (**value).clone() });
        }
        Ok(pairs)
    }

    fn run(&mut self, code: u16, count: i64) -> Read<Vec<Data>> {
        if self.signed(4)? != count {
            return Err(Malformed);
        }
        self.elements(shape(code).ok_or(Malformed)?, count, 0)
    }

    fn elements(&mut self, of: Shape, count: i64, depth: u32) -> Read<Vec<Data>> {
        if !(0..=self.rest.len() as i64).contains(&count) {
            return Err(Malformed);
        }
        let of = if count == 0 { of } else { self.actual(of)? };
        (0..count).map(|_| self.data(of, depth)).collect()
    }

    /// The fixed-width shape that a system-dependent type was written in.
    fn actual(&mut self, of: Shape) -> Read<Shape> {
        let inner = match of {
            Shape::System(inner) => inner,
            Shape::Pid => code::UINT32,
            _ => return Ok(of),
        };
        let is_announced = self.format == Format::V3 || matches!(of, Shape::Pid);
        if is_announced && self.unsigned(2)? != u64::from(inner) {
            return Err(Malformed);
        }
        shape(inner).ok_or(Malformed)
    }

    fn data(&mut self, of: Shape, depth: u32) -> Read<Data> {
        self.parts += 1;
        if depth > MAX_NESTING || self.parts > MAX_PARTS {
            return Err(Malformed);
        }
        Ok(match of {
            Shape::Nothing => Data::Nothing,
            Shape::Byte => Data::Number(self.raw(1)?[0].into()),
            Shape::Unsigned(width) => Data::Number(self.unsigned(width)? as i64),
            Shape::Signed(width) => Data::Number(self.signed(width)?),
            Shape::System(_) | Shape::Pid => self.actual(of).and_then(|of| self.data(of, depth))?,
            Shape::Regex if REGEX_PREFIXES.iter().any(|it| self.rest.starts_with(it)) => {
                self.terminated(memchr::memchr(0, self.rest).ok_or(Malformed)? + 1)?
            }
            Shape::Text | Shape::Regex => {
                let length = self.signed(4)?.try_into().map_err(|_| Malformed)?;
                self.terminated(length)?
            }
            Shape::Blob => {
                let length = self.data(SIZE, depth)?.number() as usize;
                Data::Bytes(self.whole.slice_ref(self.raw(length)?))
            }
            Shape::Typed => Data::Value(self.value(depth)?.into()),
            Shape::Attribute => {
                let (key, flags) =
                    (self.data(Shape::Text, depth)?.bytes(), self.unsigned(4)? as u32);
                Data::Info(Info { key, flags, value: self.value(depth)? }.into())
            }
            Shape::Array => match (self.unsigned(2)? as u16, self.data(SIZE, depth)?.number()) {
                (code::UNDEFINED, _) => Data::Array(code::UNDEFINED, Vec::new()),
                (code, size) => Data::Array(
                    code,
                    self.elements(shape(code).ok_or(Malformed)?, size, depth + 1)?,
                ),
            },
            Shape::Record(fields) => Data::Several(
                fields.iter().map(|&field| self.data(field, depth + 1)).collect::<Read<_>>()?,
            ),
            Shape::List(count, element) => {
                let count = self.data(*count, depth)?.number();
                Data::Several(self.elements(*element, count, depth + 1)?)
            }
        })
    }

    fn value(&mut self, depth: u32) -> Read<Value> {
        let code = self.unsigned(2)? as u16;
        Ok(Value { code, data: self.data(shape(code).ok_or(Malformed)?, depth + 1)? })
    }

    fn terminated(&mut self, length: usize) -> Read<Data> {
        match self.raw(length)? {
            [] => Ok(Data::Nothing),
            [text @ .., 0] if !text.contains(&0) => Ok(Data::Bytes(self.whole.slice_ref(text))),
            _ => Err(Malformed),
        }
    }

    fn raw(&mut self, length: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..length).ok_or(Malformed)
    }

    fn signed(&mut self, width: usize) -> Read<i64> {
        self.format.coding().take_signed(&mut self.rest, width)
    }

    fn unsigned(&mut self, width: usize) -> Read<u64> {
        self.format.coding().take_unsigned(&mut self.rest, width)
    }
}
