//! From values to bytes.

use bytes::Bytes;

use super::shape::{SIZE, Shape, shape};
use super::{Data, Format, Info, Value, code};
use crate::Status;

/// Each public method adds items at the top level.
#[derive(Debug)]
pub(crate) struct Packer {
    pub format: Format,
    bytes: Vec<u8>,
}

impl Packer {
    pub fn new(format: Format) -> Self {
        Self { format, bytes: Vec::new() }
    }

    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }

    pub fn item(&mut self, code: u16, data: &Data) -> &mut Self {
        self.run(code, std::slice::from_ref(data))
    }

    pub fn number(&mut self, code: u16, number: impl Into<i64>) -> &mut Self {
        self.item(code, &Data::Number(number.into()))
    }

    pub fn status(&mut self, status: Status) -> &mut Self {
        self.number(code::STATUS, status as i32)
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.item(code::STRING, &Data::text(text))
    }

    /// Items that `fill` packs, as one byte object.
    pub fn nested(&mut self, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let bytes = fill(&mut Self::new(self.format)).finish();
        self.item(code::BYTE_OBJECT, &Data::Bytes(bytes))
    }

    /// A size, then the elements as one item, which is left out if there are none.
    pub fn array(&mut self, code: u16, elements: &[Data]) -> &mut Self {
        self.number(code::SIZE, elements.len() as i64);
        if elements.is_empty() { self } else { self.run(code, elements) }
    }

    pub fn infos(&mut self, infos: &[Info]) -> &mut Self {
        let known = infos.iter().filter(|info| self.knows(&info.value));
        self.array(code::INFO, &Vec::from_iter(known.map(|info| Data::Info(info.clone().into()))))
    }

    /// Each as an item of its own. One whose type the format lacks is left out.
    pub fn key_values(&mut self, pairs: &[Info]) -> &mut Self {
        for Info { key, value, .. } in pairs {
            if self.knows(value) {
                self.signed(1, 4);
                self.string(Some(key));
                self.value(value);
            }
        }
        self
    }

    /// Items that are packed already.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn knows(&self, value: &Value) -> bool {
        fn is_old(data: &Data) -> bool {
            match data {
                Data::Several(parts) => parts.iter().all(is_old),
                Data::Array(code, parts) => *code <= code::LAST_OF_V3 && parts.iter().all(is_old),
                Data::Value(value) => value.code <= code::LAST_OF_V3 && is_old(&value.data),
                Data::Info(info) => info.value.code <= code::LAST_OF_V3 && is_old(&info.value.data),
                _ => true,
            }
        }
        self.format == Format::V41 || (value.code <= code::LAST_OF_V3 && is_old(&value.data))
    }

    fn run(&mut self, code: u16, elements: &[Data]) -> &mut Self {
        self.signed(elements.len() as i64, 4);
        self.elements(shape(code).unwrap_or(Shape::Nothing), elements);
        self
    }

    fn elements(&mut self, shape: Shape, elements: &[Data]) {
        let (inner, is_announced) = match shape {
            Shape::System(inner) => (inner, self.format == Format::V3),
            Shape::Pid => (code::UINT32, true),
            _ => return elements.iter().for_each(|data| self.data(shape, data)),
        };
        if is_announced && !elements.is_empty() {
            self.unsigned(inner.into(), 2);
        }
        self.elements(super::shape::shape(inner).unwrap_or(Shape::Nothing), elements);
    }

    fn data(&mut self, of: Shape, data: &Data) {
        match (of, data) {
            (Shape::Nothing, _) => {}
            (Shape::Byte, _) => self.bytes.push(data.number() as u8),
            (Shape::Unsigned(width), _) => self.unsigned(data.number() as u64, width),
            (Shape::Signed(width), _) => self.signed(data.number(), width),
            (Shape::System(_) | Shape::Pid, _) => self.elements(of, std::slice::from_ref(data)),
            (Shape::Regex, Data::Bytes(text))
                if super::shape::REGEX_PREFIXES.iter().any(|it| text.starts_with(it)) =>
            {
                _ = self.raw(text).raw(&[0])
            }
            (Shape::Text | Shape::Regex, Data::Bytes(text)) => self.string(Some(text)),
            (Shape::Text | Shape::Regex, _) => self.string(None),
            (Shape::Blob, _) => {
                self.data(SIZE, &Data::Number(data.bytes().len() as i64));
                self.raw(&data.bytes());
            }
            (Shape::Typed, Data::Value(value)) => self.value(value),
            (Shape::Attribute, Data::Info(info)) => {
                self.string(Some(&info.key));
                self.unsigned(info.flags.into(), 4);
                self.value(&info.value);
            }
            (Shape::Array, Data::Array(code, elements)) => {
                self.unsigned((*code).into(), 2);
                self.data(SIZE, &Data::Number(elements.len() as i64));
                self.elements(shape(*code).unwrap_or(Shape::Nothing), elements);
            }
            (Shape::Record(fields), _) => {
                fields.iter().zip(data.parts()).for_each(|(&field, part)| self.data(field, part))
            }
            (Shape::List(count, element), _) => {
                self.data(*count, &Data::Number(data.parts().len() as i64));
                self.elements(*element, data.parts());
            }
            (Shape::Typed | Shape::Attribute | Shape::Array, _) => {
                unreachable!("data follows the shape of its type")
            }
        }
    }

    fn value(&mut self, value: &Value) {
        self.unsigned(value.code.into(), 2);
        self.data(shape(value.code).unwrap_or(Shape::Nothing), &value.data);
    }

    fn string(&mut self, text: Option<&Bytes>) {
        self.signed(text.map_or(0, |text| text.len() as i64 + 1), 4);
        text.inspect(|text| _ = self.raw(text).raw(&[0]));
    }

    fn signed(&mut self, value: i64, width: usize) {
        self.format.coding().put_signed(&mut self.bytes, value, width);
    }

    fn unsigned(&mut self, value: u64, width: usize) {
        self.format.coding().put_unsigned(&mut self.bytes, value, width);
    }
}
