//! Undoes what terminals and mail do to a line: colour, quoted-printable, quoting, odd bytes.

const ESCAPE: u8 = 0x1b;
/// gzip begins with it, and other binary data soon has it or a zero.
const UNIT_SEPARATOR: u8 = 0x1f;
/// Quoted-printable breaks its lines at 76 characters; quoting adds some.
const MAX_SOFT_LINE_BYTES: usize = 96;
const MAX_JOINED_BYTES: usize = super::lines::MAX_LINE_BYTES;

/// Joins soft line breaks and removes colour. Every line passes here, so it copies only if it must.
#[derive(Default)]
pub(super) struct Unwrapper {
    /// The start of a line that ended in a soft break, and its number.
    held: Vec<u8>,
    held_number: u64,
    scratch: Vec<u8>,
    pub(super) binary: Option<Binary>,
}

/// The first line that is no text, and the compression that it looks like.
pub(super) struct Binary {
    pub(super) line: u64,
    pub(super) kind: Option<&'static str>,
}

impl Binary {
    /// Zeros do not count, since a crash leaves runs of them in a log that is otherwise sound.
    fn find(number: u64, line: &[u8]) -> Option<Self> {
        const MIN_CONTROL_BYTES: usize = 6;
        let controls =
            line.iter().filter(|byte| matches!(byte, 0x01..=0x06 | 0x10..=0x1a | 0x1c..=0x1f));
        let kind = (0..line.len()).find_map(|at| super::not_text(&line[at..])).map(|kind| kind.0);
        (kind.is_some() || controls.count() >= MIN_CONTROL_BYTES)
            .then_some(Self { line: number, kind })
    }
}

impl Unwrapper {
    pub(super) fn feed(&mut self, number: u64, line: &[u8], each: &mut impl FnMut(u64, &[u8])) {
        // Mail may pad a line after its soft break.
        let bare = line.trim_ascii_end();
        let is_soft =
            bare.len() <= MAX_SOFT_LINE_BYTES && bare.ends_with(b"=") && !bare.ends_with(b"==");
        if self.held.is_empty() && !is_soft {
            return self.emit(number, line, each);
        }
        let mut line = if is_soft { &bare[..bare.len() - 1] } else { line };
        if self.held.is_empty() {
            self.held_number = number;
        } else if self.held.starts_with(b">") && line.starts_with(b">") {
            line = without_quoting(line);
        }
        self.held.extend_from_slice(line);
        if !is_soft || line.ends_with(b"=0A") || self.held.len() > MAX_JOINED_BYTES {
            self.finish(each);
        }
    }

    pub(super) fn finish(&mut self, each: &mut impl FnMut(u64, &[u8])) {
        let held = std::mem::take(&mut self.held);
        if !held.is_empty() {
            self.emit(self.held_number, &held, each);
        }
    }

    fn emit(&mut self, number: u64, line: &[u8], each: &mut impl FnMut(u64, &[u8])) {
        if memchr::memchr3(ESCAPE, 0, UNIT_SEPARATOR, line).is_none() {
            return each(number, line);
        }
        if self.binary.is_none() && memchr::memchr2(0, UNIT_SEPARATOR, line).is_some() {
            self.binary = Binary::find(number, line);
        }
        self.scratch.clear();
        let mut parts = line.split(|&byte| byte == ESCAPE);
        self.scratch.extend_from_slice(parts.next().unwrap_or_default());
        for part in parts {
            let sequence = match part {
                [b'[', rest @ ..] => {
                    rest.iter().position(u8::is_ascii_alphabetic).map_or(0, |at| at + 2)
                }
                [b'(', _, ..] => 2,
                _ => 0,
            };
            self.scratch.extend_from_slice(&part[sequence..]);
        }
        each(number, &self.scratch);
    }
}

fn without_quoting(mut line: &[u8]) -> &[u8] {
    while let Some(rest) =
        [&b">"[..], b" >", b"&gt;", b" &gt;", b"|"].iter().find_map(|mark| line.strip_prefix(*mark))
    {
        line = rest;
    }
    line.strip_prefix(b" ").unwrap_or(line)
}

/// A line as printable ASCII with single spaces, without its quoting.
pub(super) struct Tidy {
    pub(super) text: String,
    /// How wide it was, and how deeply it was quoted.
    pub(super) width: usize,
    pub(super) depth: usize,
}

pub(super) fn tidy(line: &[u8]) -> Tidy {
    // The kernel's own `name=value` has lower-case digits, so little but `=20` could be mistaken.
    const ESCAPES: [(&[u8], u8); 13] = [
        (b"=3D", b'='),
        (b"=C2=A0", b' '),
        (b"=A0", b' '),
        (b"=0A", b' '),
        (b"=0D", b' '),
        (b"=09", b' '),
        (b"#012", b' '),
        (b"#011", b' '),
        (b"\\x09", b' '),
        (b"=E2=80=99", b'\''),
        (b"&#39;", b'\''),
        (b"&lt;", b'<'),
        (b"&gt;", b'>'),
    ];
    let mut text = String::with_capacity(line.len());
    let (mut rest, mut depth) = (line, 0);
    while let [first, after @ ..] = rest {
        let escape = matches!(first, b'=' | b'#' | b'&' | b'\\')
            .then(|| ESCAPES.iter().find(|(escape, _)| rest.starts_with(escape)))
            .flatten();
        let byte;
        (byte, rest) = match escape {
            Some(&(escape, byte)) => (byte, &rest[escape.len()..]),
            None if rest == b"=20" => break,
            None => (*first, after),
        };
        let is_quoting = text.is_empty() && matches!(byte, b'>' | b'|');
        depth += usize::from(is_quoting);
        if byte.is_ascii_graphic() && !is_quoting {
            text.push(char::from(byte));
        } else if !text.is_empty() && !text.ends_with(' ') {
            text.push(' ');
        }
    }
    text.truncate(text.trim_end().len());
    Tidy { text, width: line.len(), depth }
}
