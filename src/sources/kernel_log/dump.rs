//! Finds error completions in rows of hexadecimal, written as words or as bytes after an offset.
//!
//! All fields but one are in the last row, so that row is enough, however the rest was mangled.

use hw_defs::mlx5::{self, CqeOpcode, CqeSyndrome, err_cqe};

const ROW_BYTES: usize = 16;
const CQE_BYTES: usize = 64;
const LAST_ROW: usize = CQE_BYTES - ROW_BYTES;
/// Other messages may come between the rows of one dump.
const MAX_LINES_BETWEEN: u64 = 8;

#[derive(Default)]
pub(super) struct CqeDump {
    row: Vec<u8>,
    offset: Option<usize>,
    /// The row before this one, and its line.
    previous: Option<([u8; ROW_BYTES], u64)>,
    /// The line of a header that awaits its dump, and the rows seen since.
    header: Option<(u64, usize)>,
}

impl CqeDump {
    pub(super) fn expect(&mut self, line: u64) {
        *self = Self { header: Some((line, 0)), ..Self::default() };
    }

    /// Takes a word of lower-case text, and gives the completion that it ends.
    pub(super) fn feed(&mut self, word: &str, line: u64) -> Option<[u8; CQE_BYTES]> {
        let hex = |digits: &str| {
            let plain = digits.len() <= 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|_| plain)
        };
        let fits = word.len() == 8 || (self.offset.is_some() && word.len().is_multiple_of(2));
        let Some(value) = hex(word).filter(|_| fits) else {
            self.row.clear();
            let offset = word.strip_suffix(':').filter(|digits| digits.len() == 8).and_then(hex);
            self.offset = offset.map(|offset| offset as usize);
            return None;
        };
        self.row.extend_from_slice(&value.to_be_bytes()[4 - word.len() / 2..]);
        let row = *self.row.first_chunk()?;
        self.row.clear();
        self.end_row(row, line)
    }

    fn end_row(&mut self, row: [u8; ROW_BYTES], line: u64) -> Option<[u8; CQE_BYTES]> {
        let offset = self.offset.take();
        let is_recent = |earlier: u64| line.saturating_sub(earlier) <= MAX_LINES_BETWEEN;
        let previous =
            self.previous.replace((row, line)).filter(|row| is_recent(row.1)).map(|row| row.0);
        self.header =
            self.header.filter(|header| is_recent(header.0)).map(|(_, rows)| (line, rows + 1));

        let mut cqe = [0; CQE_BYTES];
        cqe[LAST_ROW - ROW_BYTES..LAST_ROW].copy_from_slice(&previous.unwrap_or_default());
        cqe[LAST_ROW..].copy_from_slice(&row);
        let opcode = CqeOpcode(mlx5::CQE_OPCODE.get(&cqe) as u8);
        let may_be_last = matches!(opcode, CqeOpcode::REQ_ERR | CqeOpcode::RESP_ERR)
            && offset.is_none_or(|offset| offset == LAST_ROW);
        let announced =
            self.header.is_some_and(|(_, rows)| offset.is_some() || rows == CQE_BYTES / ROW_BYTES);
        // With no header, it must look the part: a known syndrome among reserved bytes that are zero.
        let looks_the_part = CqeSyndrome(err_cqe::SYNDROME.get(&cqe) as u8).name().is_some()
            && row.starts_with(&[0; 4])
            && match previous {
                Some(previous) => previous.ends_with(&[0; 12]),
                None => offset.is_some() || self.header.is_some(),
            };
        (may_be_last && (announced || looks_the_part)).then(|| {
            self.header = None;
            cqe
        })
    }
}
