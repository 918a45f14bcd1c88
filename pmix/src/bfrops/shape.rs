//! What each of PMIx's types is made of.

use self::Shape::*;

/// The types that the server itself makes or looks at.
pub(crate) mod code {
    pub const UNDEFINED: u16 = 0;
    pub const BOOL: u16 = 1;
    pub const BYTE: u16 = 2;
    pub const STRING: u16 = 3;
    pub const SIZE: u16 = 4;
    pub const INT: u16 = 6;
    pub const INT32: u16 = 9;
    pub const UINT16: u16 = 13;
    pub const UINT32: u16 = 14;
    pub const UINT64: u16 = 15;
    pub const STATUS: u16 = 20;
    pub const VALUE: u16 = 21;
    pub const PROC: u16 = 22;
    pub const APP: u16 = 23;
    pub const INFO: u16 = 24;
    pub const PUBLISHED: u16 = 25;
    pub const BUFFER: u16 = 26;
    pub const BYTE_OBJECT: u16 = 27;
    pub const KEY_VALUE: u16 = 28;
    pub const PROC_INFO: u16 = 38;
    pub const DATA_ARRAY: u16 = 39;
    pub const RANK: u16 = 40;
    pub const QUERY: u16 = 41;
    pub const COMPRESSED_STRING: u16 = 42;
    pub const ENVAR: u16 = 46;
    /// The highest that format v3 has.
    pub const LAST_OF_V3: u16 = ENVAR;
    pub const REGEX: u16 = 49;
    pub const ENDPOINT: u16 = 55;
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Nothing,
    Byte,
    /// With the width of the C type.
    Unsigned(usize),
    Signed(usize),
    /// A C type whose width depends on the system. In format v3 a run of them starts with the code
    /// of the type that it stands for.
    System(u16),
    /// Like `System`, but the code is there in both formats.
    Pid,
    Text,
    /// A size, then that many bytes.
    Blob,
    /// Text with no length before it, if it has a known prefix.
    Regex,
    /// A type's code, then its data.
    Typed,
    /// A key, flags and a value.
    Attribute,
    /// A type's code, a size, and that many elements.
    Array,
    Record(&'static [Shape]),
    /// A count, and that many elements.
    List(&'static Shape, &'static Shape),
}

pub(super) const SIZE: Shape = System(code::UINT64);
const INT: Shape = System(code::INT32);
const PROC: Shape = Record(&[Text, Unsigned(4)]);
const INFOS: Shape = List(&SIZE, &Attribute);
const TEXTS: Shape = List(&Signed(4), &Text);
const COORDINATES: Shape = Record(&[Byte, List(&SIZE, &Unsigned(4))]);

/// `None` for topologies and statistics, whose layout depends on how the client was built.
pub(super) fn shape(code: u16) -> Option<Shape> {
    Some(match code {
        code::UNDEFINED => Nothing,
        // Also int8, uint8, and from persistence on the one-byte enumerations.
        code::BOOL | code::BYTE | 7 | 12 | 30..=34 | 37 | 43 | 50 | 51 | 71 => Byte,
        // Also float and double, a set of CPUs, and a namespace.
        code::STRING | 16 | 17 | 52 | 60 => Text,
        code::SIZE => SIZE,
        5 => Pid,
        // libpmix writes an unsigned int as a signed one.
        code::INT | 11 => INT,
        8 => Signed(2),
        code::INT32 | code::STATUS => Signed(4),
        10 => Signed(8),
        // Also a type's code, a channel, a locality and a kind of access.
        code::UINT16 | 36 | 45 | 58 | 69 => Unsigned(2),
        // Also flags.
        code::UINT32 | code::RANK | 35 => Unsigned(4),
        // Also a time, and the kinds of devices and storage.
        code::UINT64 | 19 | 57 | 66..=68 => Unsigned(8),
        18 => Record(&[Signed(8), Signed(8)]), // timeval
        code::VALUE => Typed,
        code::PROC => PROC,
        code::APP => Record(&[Text, List(&INT, &Text), TEXTS, Text, INT, INFOS]),
        code::INFO => Attribute,
        code::PUBLISHED => Record(&[PROC, Text, Typed]),
        code::BUFFER => Record(&[Byte, Blob]),
        // Also a compressed byte object, and a data buffer.
        code::BYTE_OBJECT | code::COMPRESSED_STRING | 59 | 65 => Blob,
        code::KEY_VALUE => Record(&[Text, Typed]),
        code::PROC_INFO => Record(&[PROC, Text, Text, Pid, Byte]),
        code::DATA_ARRAY => Array,
        code::QUERY => Record(&[TEXTS, INFOS]),
        code::ENVAR => Record(&[Text, Text, Byte]),
        47 => COORDINATES,
        48 => Record(&[Text, Text, Unsigned(2), TEXTS]), // an attribute's description
        code::REGEX => Regex,
        53 => Record(&[SIZE, Text, Text, List(&SIZE, &COORDINATES)]), // geometry
        54 => Record(&[Text, Text, Unsigned(8), Unsigned(2), Unsigned(2)]), // a device's distance
        code::ENDPOINT => Record(&[Text, Text, Blob]),
        _ => return None,
    })
}

/// How a [`Regex`] with no length starts.
pub(super) const REGEX_PREFIXES: [&[u8]; 2] = [b"raw:", b"pmix["];
