//! Questions to the kernel over netlink, and the attributes of its answers.

use std::io;

use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NetlinkHeader,
    NlasIterator,
};
use netlink_sys::{Socket, SocketAddr};

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
/// The kernel makes the parts of a list as large as its reader takes them, up to half of this. It
/// walks the list anew for each.
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

pub(super) struct Netlink(Socket);

/// A message's type, the bytes before its attributes, and whether it asks for a list.
pub(super) struct Question<'a> {
    pub(super) kind: u16,
    pub(super) header: &'a [u8],
    pub(super) is_dump: bool,
    pub(super) attributes: Vec<DefaultNla>,
}

impl Netlink {
    pub(super) fn open(protocol: isize) -> io::Result<Self> {
        let mut socket = Socket::new(protocol)?;
        socket.bind_auto()?;
        socket.connect(&SocketAddr::new(0, 0)).map(|()| Self(socket))
    }

    /// Gives the attributes of each answer to `take`.
    pub(super) fn ask(
        &self,
        question: Question<'_>,
        mut take: impl FnMut(Attributes<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let Question { kind, header, is_dump, attributes } = question;
        let (mut payload, mut message) = (header.to_vec(), Vec::new());
        attributes.emit(&mut payload).map_err(io::Error::other)?;
        let flags = NLM_F_REQUEST | if is_dump { NLM_F_DUMP } else { NLM_F_ACK };
        let length = (NetlinkHeader::LEN + payload.len()) as u32;
        NetlinkHeader::from_wire(length, kind, flags, 1, 0)
            .emit(&mut message)
            .map_err(io::Error::other)?;
        self.0.send(&[message, payload].concat(), 0)?;
        let mut datagram = Vec::with_capacity(MAX_DATAGRAM_BYTES);
        loop {
            datagram.clear();
            self.0.recv(&mut datagram, 0)?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let answer = NetlinkBuffer::new(rest).map_err(io::Error::other)?;
                let code = answer.payload().first_chunk().copied().map_or(0, i32::from_ne_bytes);
                match answer.message_type() {
                    NLMSG_ERROR | NLMSG_DONE if code < 0 => {
                        return Err(io::Error::from_raw_os_error(code.saturating_neg()));
                    }
                    // An answer in several parts is followed by its acknowledgement.
                    NLMSG_DONE if !is_dump => {}
                    NLMSG_ERROR | NLMSG_DONE => return Ok(()),
                    _ => {
                        take(Attributes(answer.payload().get(header.len()..).unwrap_or_default()))?
                    }
                }
                rest = rest
                    .get((answer.length() as usize).next_multiple_of(size_of::<u32>())..)
                    .unwrap_or_default();
            }
        }
    }
}

pub(super) fn text_attribute(kind: u16, text: &str) -> DefaultNla {
    DefaultNla::new(kind, format!("{text}\0").into_bytes())
}

pub(super) fn u32_attribute(kind: u16, number: u32) -> DefaultNla {
    DefaultNla::new(kind, number.to_ne_bytes().to_vec())
}

/// A list of attributes, or one attribute's value.
#[derive(Clone, Copy)]
pub(super) struct Attributes<'a>(pub(super) &'a [u8]);

impl<'a> Attributes<'a> {
    pub(super) fn iter(self) -> impl Iterator<Item = (u16, Self)> {
        NlasIterator::new(self.0).into_iter().flatten().map(|it| (it.kind_bare(), Self(it.value())))
    }

    pub(super) fn all(self, kind: u16) -> impl Iterator<Item = Self> {
        self.iter().filter(move |it| it.0 == kind).map(|it| it.1)
    }

    pub(super) fn get(self, kind: u16) -> Option<Self> {
        self.all(kind).next()
    }

    pub(super) fn text(self, kind: u16) -> Option<String> {
        self.get(kind).map(Self::as_text)
    }

    pub(super) fn number(self, kind: u16) -> Option<u64> {
        self.get(kind)?.as_number()
    }

    pub(super) fn as_text(self) -> String {
        String::from_utf8_lossy(self.0).trim_end_matches('\0').to_owned()
    }

    pub(super) fn as_number(self) -> Option<u64> {
        Some(match *self.0 {
            [byte] => byte.into(),
            [a, b] => u16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
            _ => u64::from_ne_bytes(self.0.try_into().ok()?),
        })
    }
}
