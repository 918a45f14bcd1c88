//! PMIx's transport layer: frames on a loopback TCP connection, of which the first is a hello.

use bytes::{Buf, Bytes, BytesMut};

use crate::{Malformed, Status};

pub(crate) static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "ptl",
    "PMIx's transport",
    &[&mca::Component::new("tcp", "Loopback TCP", ())],
)
.shared_with_libpmix(&["usock", "client", "server", "tool"]);

const HEADER_LENGTH: usize = 16;
const MAX_HELLO_LENGTH: usize = 64 << 10;
const MAX_REQUEST_LENGTH: usize = 64 << 20;
/// Pairs a reply with its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tag(u32);

impl Tag {
    pub const EVENT: Self = Self(0);
    pub const HEARTBEAT: Self = Self(1);
    pub const OUTPUT: Self = Self(2);

    /// Lower tags mark messages that expect no reply.
    pub fn is_request(self) -> bool {
        self.0 >= 100
    }
}

/// Takes the hello, if all of it has arrived. Its header alone is in the host's byte order.
pub(crate) fn take_hello(input: &mut BytesMut) -> Result<Option<Bytes>, Malformed> {
    Ok(take_frame(input, |header| header.get_u32_ne(), MAX_HELLO_LENGTH)?.map(|(_, body)| body))
}

/// Takes the next whole request.
pub(crate) fn take_request(input: &mut BytesMut) -> Result<Option<(Tag, Bytes)>, Malformed> {
    take_frame(input, |header| header.get_u32(), MAX_REQUEST_LENGTH)
}

fn take_frame(
    input: &mut BytesMut,
    word: fn(&mut &[u8]) -> u32,
    cap: usize,
) -> Result<Option<(Tag, Bytes)>, Malformed> {
    let Some(mut header) = input.get(..HEADER_LENGTH) else { return Ok(None) };
    let [_peer, tag, length] = [(); 3].map(|()| word(&mut header));
    let end = HEADER_LENGTH + length as usize;
    if length as usize > cap {
        return Err(Malformed);
    }
    Ok((input.len() >= end)
        .then(|| (Tag(tag), input.split_to(end).freeze().slice(HEADER_LENGTH..))))
}

pub(crate) fn reply(tag: Tag, body: &[u8]) -> Bytes {
    let header = [0, tag.0, body.len() as u32, 0].map(u32::to_be_bytes);
    [header.as_flattened(), body].concat().into()
}

/// The answer to a hello: a bare status, then the client's index, which it only echoes.
pub(crate) fn hello_reply(status: Status) -> Bytes {
    [status as i32, 0].map(i32::to_be_bytes).as_flattened().to_vec().into()
}

/// The answer to a tool's hello: the name that it is `given`, if it had none, and the server's.
pub(crate) fn tool_reply(given: Option<(&str, u32)>, server: (&str, u32)) -> Bytes {
    let name = |(namespace, rank): (&str, u32)| {
        [format!("{namespace:\0<256}").as_bytes(), &rank.to_be_bytes()].concat()
    };
    [vec![0; 4], given.map(name).unwrap_or_default(), name(server), vec![0; 4]].concat().into()
}

/// Who a client says it is.
#[derive(Debug)]
pub(crate) struct Hello<'a> {
    pub is_tool: bool,
    /// A namespace and a rank. A tool may have none yet.
    pub name: Option<(&'a [u8], u32)>,
    pub version: Version,
    pub format: &'a [u8],
    /// Its buffers name the type of every item, as those of a debug build do.
    pub is_described: bool,
}

/// That of a client's libpmix.
pub(crate) type Version = [u8; 3];

impl<'a> Hello<'a> {
    /// `None` is a peer of a kind that is not served, such as a scheduler.
    pub fn parse(mut body: &'a [u8]) -> Result<Option<Self>, Malformed> {
        const NOT_DESCRIBED: u8 = 1;
        fn text<'a>(body: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
            let end = body.iter().position(|&byte| byte == 0).ok_or(Malformed)?;
            Ok(&body.split_off(..=end).ok_or(Malformed)?[..end])
        }

        let _security = text(&mut body)?;
        // The credential is only the client's own claim. `psec` has asked the kernel.
        let credential = body.try_get_u32().map_err(|_| Malformed)?;
        body.split_off(..credential as usize).ok_or(Malformed)?;
        let (is_tool, has_name) = match body.split_off_first() {
            Some(0) => (false, true),
            Some(3 | 6) => (true, false),
            Some(4 | 5 | 7 | 8) => (true, true),
            _ => return Ok(None),
        };
        // A tool states its user and group once more.
        body.split_off(..if is_tool { 8 } else { 0 }).ok_or(Malformed)?;
        let name = has_name
            .then(|| Ok((text(&mut body)?, body.try_get_u32().map_err(|_| Malformed)?)))
            .transpose()?;
        let (numbers, format) = (text(&mut body)?, text(&mut body)?);
        let mut numbers = numbers
            .split(|byte| !byte.is_ascii_digit())
            .map(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let version = [(); 3].map(|()| numbers.next().flatten().unwrap_or(0));
        Ok(Some(Self {
            is_tool,
            name,
            version,
            format,
            is_described: body.first() != Some(&NOT_DESCRIBED),
        }))
    }
}
