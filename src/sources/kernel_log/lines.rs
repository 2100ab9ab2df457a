//! From bytes to lines, in bounded memory.

use std::io::{self, ErrorKind, Read};

use crate::sources::traces::unpack::{GZIP_MAGIC, unpacked};

const CHUNK_BYTES: usize = 256 << 10;
/// A longer line is handed on in pieces.
pub(super) const MAX_LINE_BYTES: usize = 16 << 10;
/// Enough of a file to tell its encoding.
const SAMPLE_BYTES: usize = 64;

/// Files that people take for logs, with the command that makes text of them.
const NOT_TEXT: [(&[u8], &str, &str); 11] = [
    (b"\x1f\x8b", "compressed with gzip", "zcat"),
    (b"\xfd7zXZ\0", "compressed with xz", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "zstdcat"),
    (BZIP2_BLOCK, "compressed with bzip2", "bzcat"),
    (b"\x04\x22\x4d\x18", "compressed with lz4", "lz4cat"),
    (b"\x5d\0\0\x80\0", "compressed with lzma", "lzcat"),
    (b"LZIP\x01", "compressed with lzip", "lzip -dc"),
    (b"\x1f\x9d\x90", "compressed with compress", "zcat"),
    (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", "7z x -so"),
    (b"PK\x03\x04", "a zip archive", "unzip -p"),
    (b"LPKSHHRH", "a binary journal", "journalctl --file"),
];
/// It follows "BZh" and the digit of the block size.
const BZIP2_BLOCK: &[u8] = b"1AY&SY";

/// What a file that starts so is, and the command that makes text of it.
pub(crate) fn not_text(start: &[u8]) -> Option<(&'static str, &'static str)> {
    let start = match start {
        [b'B', b'Z', b'h', _, block @ ..] => block,
        _ => start,
    };
    let known = NOT_TEXT.iter().find(|(magic, ..)| start.starts_with(magic));
    known.map(|&(_, what, command)| (what, command))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub(super) lines: u64,
    pub(super) overlong: u64,
}

/// Calls `each` with every line and its number, until the input ends or `stop` says so.
pub(super) fn read(
    input: &mut dyn Read,
    stop: &dyn Fn() -> bool,
    each: &mut dyn FnMut(u64, &[u8]),
) -> io::Result<Totals> {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut filled = read_sample(input, &mut chunk, stop)?;
    let mut packed;
    let input: &mut dyn Read = if chunk[..filled].starts_with(&GZIP_MAGIC) {
        // It is streamed like any log, so its length needs no limit.
        packed = unpacked(io::Cursor::new(chunk[..filled].to_vec()).chain(input), u64::MAX)?;
        filled = read_sample(&mut packed, &mut chunk, stop)?;
        &mut packed
    } else {
        input
    };
    if let Some((what, command)) = not_text(&chunk[..filled]) {
        let cure = format!("it is {what}; try `{command} FILE | hcadiag explain`");
        return Err(io::Error::new(ErrorKind::InvalidData, cure));
    }
    let mut utf16 = Utf16::detect(&chunk[..filled]);
    let mut splitter = Splitter::default();
    while filled > 0 {
        match &mut utf16 {
            Some(decoder) => splitter.feed(decoder.narrow(&chunk[..filled]), each),
            None => splitter.feed(&chunk[..filled], each),
        }
        filled = read_some(input, &mut chunk, stop)?;
    }
    if !splitter.partial.is_empty() {
        splitter.end_line(&[], each);
    }
    Ok(splitter.totals)
}

fn read_sample(
    input: &mut dyn Read,
    chunk: &mut [u8],
    stop: &dyn Fn() -> bool,
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < SAMPLE_BYTES {
        match read_some(input, &mut chunk[filled..], stop)? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

fn read_some(
    input: &mut dyn Read,
    buffer: &mut [u8],
    stop: &dyn Fn() -> bool,
) -> io::Result<usize> {
    while !stop() {
        match input.read(buffer) {
            // /dev/kmsg says "broken pipe" where records were overwritten, and then goes on.
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::BrokenPipe) => {}
            // To gzip, an input that a signal has ended is cut short.
            Err(error) if error.kind() == ErrorKind::WouldBlock || stop() => break,
            result => return result,
        }
    }
    Ok(0)
}

#[derive(Default)]
struct Splitter {
    partial: Vec<u8>,
    /// The last line ended in a carriage return, whose line feed may be yet to come.
    after_return: bool,
    in_overlong_line: bool,
    totals: Totals,
}

impl Splitter {
    fn feed(&mut self, bytes: &[u8], each: &mut dyn FnMut(u64, &[u8])) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let same_ending = self.after_return && end == start && self.partial.is_empty();
            let is_return = bytes[end] == b'\r';
            // Converting line ends twice leaves two returns before each line feed.
            if !same_ending {
                self.end_line(&bytes[start..end], each);
            }
            self.after_return = is_return;
            start = end + 1;
        }
        self.hold(&bytes[start..], each);
    }

    fn end_line(&mut self, tail: &[u8], each: &mut dyn FnMut(u64, &[u8])) {
        if self.partial.is_empty() && tail.len() <= MAX_LINE_BYTES {
            each(self.totals.lines + 1, tail);
        } else {
            self.hold(tail, each);
            each(self.totals.lines + 1, &self.partial);
            self.partial.clear();
        }
        self.totals.lines += 1;
        self.totals.overlong += u64::from(std::mem::take(&mut self.in_overlong_line));
    }

    fn hold(&mut self, bytes: &[u8], each: &mut dyn FnMut(u64, &[u8])) {
        for piece in bytes.chunks(MAX_LINE_BYTES) {
            self.partial.extend_from_slice(piece);
            while self.partial.len() > MAX_LINE_BYTES {
                let space = memchr::memrchr(b' ', &self.partial[..MAX_LINE_BYTES]);
                let cut = space.map_or(MAX_LINE_BYTES, |at| at + 1);
                each(self.totals.lines + 1, &self.partial[..cut]);
                self.partial.drain(..cut);
                self.in_overlong_line = true;
            }
        }
    }
}

/// Narrows UTF-16 to the ASCII that kernels print.
struct Utf16 {
    big_endian: bool,
    odd_byte: Option<u8>,
    narrowed: Vec<u8>,
}

impl Utf16 {
    fn detect(start: &[u8]) -> Option<Self> {
        let sample = &start[..start.len().min(SAMPLE_BYTES)];
        let ascii_with_zero_at = |zero: usize| {
            let fitting =
                sample.chunks_exact(2).filter(|pair| pair[zero] == 0 && pair[1 - zero] != 0);
            fitting.count() * 3 > sample.len()
        };
        let big_endian = match sample {
            [0xff, 0xfe, ..] => false,
            [0xfe, 0xff, ..] => true,
            _ if ascii_with_zero_at(1) => false,
            _ if ascii_with_zero_at(0) => true,
            _ => return None,
        };
        Some(Self { big_endian, odd_byte: None, narrowed: Vec::new() })
    }

    fn narrow(&mut self, bytes: &[u8]) -> &[u8] {
        self.narrowed.clear();
        for &byte in bytes {
            let Some(first) = self.odd_byte.take() else {
                self.odd_byte = Some(byte);
                continue;
            };
            let (high, low) = if self.big_endian { (first, byte) } else { (byte, first) };
            self.narrowed.push(if high == 0 && low.is_ascii() { low } else { b' ' });
        }
        &self.narrowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct ByteByByte<'a>(&'a [u8]);

    impl Read for ByteByByte<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    fn lines(input: &mut dyn Read) -> Vec<(u64, String)> {
        let mut lines = Vec::new();
        let mut keep =
            |number, line: &[u8]| lines.push((number, String::from_utf8_lossy(line).into_owned()));
        read(input, &|| false, &mut keep).unwrap();
        lines
    }

    #[test]
    fn every_line_ending_counts_once_wherever_reads_are_cut() {
        let text = format!("{}\r\nb\rc\n\nd\r\r\n\r\ne", "a".repeat(70));
        let whole = lines(&mut text.as_bytes());
        let rest: Vec<_> =
            whole[1..].iter().map(|(number, line)| (*number, line.as_str())).collect();
        assert_eq!(rest, [(2, "b"), (3, "c"), (4, ""), (5, "d"), (6, ""), (7, "e")]);
        assert_eq!(lines(&mut ByteByByte(text.as_bytes())), whole);
    }

    #[test]
    fn an_endless_line_comes_in_bounded_pieces_and_loses_nothing() {
        let text = "word ".repeat(CHUNK_BYTES / 2);
        let pieces = lines(&mut text.as_bytes());
        assert!(pieces.iter().all(|(number, piece)| *number == 1 && piece.len() <= MAX_LINE_BYTES));
        assert_eq!(pieces.into_iter().map(|(_, piece)| piece).collect::<String>(), text);
    }
}
