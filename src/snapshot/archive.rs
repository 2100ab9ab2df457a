//! A snapshot as a `.tar.gz` file. One that is read is untrusted, and never reaches the disk.

use std::io::{self, Read, Write};
use std::path::{Component, Path};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use tar::{Archive, Builder, EntryType, Header};

use super::files::{Files, Manifest, Snapshot, VERSION};
use crate::base::units;
use crate::render::{html, text};
use crate::results::Report;
use crate::sources::traces::unpack;

const FOLDER: &str = "hcadiag-snapshot";
const MANIFEST: &str = "manifest.json";
/// Of all files together, unpacked.
const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 256;
/// Where a tar header has its magic.
const USTAR: (usize, &[u8]) = (257, b"ustar");
/// So much of a file tells whether it is an archive.
pub(crate) const START_BYTES: u64 = 4096;

/// Whether a file that starts so is a tar archive, packed or not.
pub(crate) fn is_archive(start: &[u8]) -> bool {
    let (at, magic) = USTAR;
    let mut unpacked = Vec::new();
    if start.starts_with(&unpack::GZIP_MAGIC) {
        // It is only the start, so its end is an error.
        let _is_cut_short =
            MultiGzDecoder::new(start).take((at + magic.len()) as u64).read_to_end(&mut unpacked);
    }
    let header = if unpacked.is_empty() { start } else { &unpacked };
    // A header has NUL bytes, which a log that mentions the word lacks.
    header.get(at..).is_some_and(|rest| rest.starts_with(magic)) && header[..at].contains(&0)
}

/// With the report, as text, JSON and a web page.
pub(crate) fn pack(snapshot: &Snapshot, report: &Report) -> io::Result<Vec<u8>> {
    let mut files = Files(snapshot.files.0.clone());
    let shown = text::plain(&text::render(report, &text::snapshot::body, false));
    files.put_json(MANIFEST, &snapshot.manifest);
    files.put_json("report.json", report);
    files.put("report.html", html::render(report, &shown));
    files.put("report.txt", shown);
    write_tar(&files, GzEncoder::new(Vec::new(), Compression::fast()))?.finish()
}

pub(crate) fn unpack(input: impl Read) -> Result<Snapshot, String> {
    let files = read_tar(unpack::unpacked(input, MAX_BYTES).map_err(|error| error.to_string())?)?;
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let no_snapshot = "it is a tar archive, but no snapshot; unpack it, and name the files";
    match files.json::<Versioned>(MANIFEST)?.ok_or(no_snapshot)?.version {
        VERSION => {
            Ok(Snapshot { manifest: files.json::<Manifest>(MANIFEST)?.ok_or(no_snapshot)?, files })
        }
        version => Err(format!(
            "it is a snapshot of version {version}, and this hcadiag reads version {VERSION}"
        )),
    }
}

pub(super) fn write_tar<W: Write>(files: &Files, output: W) -> io::Result<W> {
    let (mut tar, now) = (Builder::new(output), jiff::Timestamp::now().as_second());
    for (name, content) in &files.0 {
        let mut header = Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(now.try_into().unwrap_or(0));
        tar.append_data(&mut header, format!("{FOLDER}/{name}"), &content[..])?;
    }
    tar.into_inner()
}

/// The files in the snapshot's folder. It reads to the very end, where gzip has its checksum.
pub(super) fn read_tar(input: impl Read) -> Result<Files, String> {
    let damaged = |error: io::Error| format!("the archive is cut short or damaged: {error}");
    let (mut archive, mut files, mut total) =
        (Archive::new(input.take(MAX_BYTES)), Files::default(), 0_u64);
    for (nth, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let (path, size) = (entry.path().map_err(damaged)?.into_owned(), entry.size());
        total = total.saturating_add(size);
        if nth >= MAX_FILES || total > MAX_BYTES {
            return Err(format!(
                "a snapshot has at most {MAX_FILES} files and {}, and this has more",
                units::size(MAX_BYTES)
            ));
        }
        let is_plain =
            matches!(entry.header().entry_type(), EntryType::Regular | EntryType::Directory);
        if !is_plain
            || !path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        {
            return Err(format!(
                "its entry {} is a link or a device, or leads out of the archive",
                short(&path)
            ));
        }
        let within = path.strip_prefix(".").unwrap_or(&path).strip_prefix(FOLDER);
        if let Some(name) = within.ok().and_then(Path::to_str).filter(|name| !name.is_empty()) {
            let mut content = Vec::new();
            if entry.read_to_end(&mut content).map_err(damaged)? as u64 != size {
                return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
            }
            files.0.insert(name.to_owned(), content);
        }
    }
    // An archive ends in two blocks of zeros, of which one has been read.
    match io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)? {
        0 => Err(damaged(io::ErrorKind::UnexpectedEof.into())),
        _ => Ok(files),
    }
}

fn short(path: &Path) -> String {
    format!("{:?}", String::from_iter(path.to_string_lossy().chars().take(100)))
}
