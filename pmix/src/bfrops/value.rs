//! A value of any of PMIx's types. It can be copied, compared and printed.

use std::fmt;

use bytes::Bytes;

use super::code;
use crate::pcompress;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub code: u16,
    pub data: Data,
}

/// A value's data, in the shape of its type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Data {
    /// Also a null string.
    Nothing,
    /// An unsigned one keeps its bits.
    Number(i64),
    /// Text has no NUL at its end.
    Bytes(Bytes),
    /// A record's fields, or a list's elements.
    Several(Vec<Data>),
    Array(u16, Vec<Data>),
    Value(Box<Value>),
    Info(Box<Info>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Info {
    pub key: Bytes,
    pub flags: u32,
    pub value: Value,
}

pub(crate) fn info(key: &'static str, value: Value) -> Info {
    Info { key: key.into(), flags: 0, value }
}

/// A namespace and a rank, which may be one of the special ones.
pub(crate) type WireProc = (Bytes, u32);

impl Data {
    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Bytes(Bytes::copy_from_slice(text.as_ref()))
    }

    pub fn proc(namespace: &str, rank: u32) -> Self {
        Self::Several(vec![Self::text(namespace), Self::Number(rank.into())])
    }

    /// The accessors below give 0 or nothing for data of another shape.
    pub fn number(&self) -> i64 {
        if let Self::Number(number) = *self { number } else { 0 }
    }

    pub fn bytes(&self) -> Bytes {
        if let Self::Bytes(bytes) = self { bytes.clone() } else { Bytes::new() }
    }

    pub fn parts(&self) -> &[Self] {
        if let Self::Several(parts) | Self::Array(_, parts) = self { parts } else { &[] }
    }

    pub fn part(&self, index: usize) -> &Self {
        self.parts().get(index).unwrap_or(&Self::Nothing)
    }

    pub fn wire_proc(&self) -> WireProc {
        (self.part(0).bytes(), self.part(1).number() as u32)
    }

    pub fn infos(&self) -> Infos {
        Infos(
            self.parts()
                .iter()
                .filter_map(
                    |part| if let Self::Info(info) = part { Some((**info).clone()) } else { None },
                )
                .collect(),
        )
    }
}

impl Value {
    pub fn number(code: u16, number: impl Into<i64>) -> Self {
        Self { code, data: Data::Number(number.into()) }
    }

    pub fn count(count: usize) -> Self {
        Self::number(code::UINT32, count as u32)
    }

    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self { code: code::STRING, data: Data::text(text) }
    }

    pub fn proc(namespace: &str, rank: u32) -> Self {
        Self { code: code::PROC, data: Data::proc(namespace, rank) }
    }

    pub fn array(code: u16, elements: impl IntoIterator<Item = Data>) -> Self {
        Self { code: code::DATA_ARRAY, data: Data::Array(code, elements.into_iter().collect()) }
    }

    pub fn infos(infos: impl IntoIterator<Item = Info>) -> Self {
        Self::array(code::INFO, infos.into_iter().map(|info| Data::Info(info.into())))
    }

    pub fn to_text(&self) -> Option<Bytes> {
        match (self.code, &self.data) {
            (code::STRING | code::REGEX, Data::Bytes(text)) => Some(text.clone()),
            (code::COMPRESSED_STRING, Data::Bytes(packed)) => pcompress::expand(packed).ok(),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.to_text(), &self.data) {
            (Some(text), _) => String::from_utf8_lossy(&text).fmt(f),
            (_, &Data::Number(flag)) if self.code == code::BOOL => (flag != 0).fmt(f),
            (_, data) => data.fmt(f),
        }
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("null"),
            Self::Number(number) => number.fmt(f),
            Self::Bytes(bytes) => bytes.escape_ascii().fmt(f),
            Self::Several(parts) | Self::Array(_, parts) => {
                write!(f, "[{}]", Vec::from_iter(parts.iter().map(Self::to_string)).join(", "))
            }
            Self::Value(value) => value.fmt(f),
            Self::Info(info) => info.fmt(f),
        }
    }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key.escape_ascii(), self.value)
    }
}

/// The attributes that qualify a request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Infos(pub Vec<Info>);

impl Infos {
    pub fn all(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |info| info.key == key).map(|info| &info.value)
    }

    /// A flag that is named without a value is set.
    pub fn flag(&self, key: &str) -> bool {
        self.all(key).any(|value| value.data != Data::Number(0))
    }

    /// Clients give the same attribute in several types.
    pub fn number(&self, key: &str) -> Option<i64> {
        self.all(key).next().map(|value| value.data.number())
    }

    pub fn text(&self, key: &str) -> Option<Bytes> {
        self.all(key).find_map(Value::to_text)
    }

    pub fn string(&self, key: &str) -> Option<String> {
        self.text(key).map(|text| String::from_utf8_lossy(&text).into_owned())
    }

    /// The items of the comma-separated lists under `key`.
    pub fn list(&self, key: &str) -> Vec<Bytes> {
        let items = |text: Bytes| {
            Vec::from_iter(text.split(|&byte| byte == b',').map(|item| text.slice_ref(item)))
        };
        self.all(key).filter_map(Value::to_text).flat_map(items).collect()
    }
}
