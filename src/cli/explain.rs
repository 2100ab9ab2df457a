//! `hcadiag explain`.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use super::args::cancel_on_signals;
use super::input::Stream;
use super::{Outcome, Output};
use crate::base::{Cancel, UsageError};
use crate::render::text;
use crate::snapshot::archive;
use crate::sources;

#[derive(Debug, clap::Args)]
#[command(after_help = "With -v it lists the adapters' lines that it does not recognise.

Examples:
  dmesg | hcadiag explain
  journalctl -k -b -1 | hcadiag explain
  sudo lspci -vvv | hcadiag explain
  hcadiag explain job.out /var/log/kern.log* --json")]
pub(super) struct Args {
    /// Kernel logs, applications' errors or listings, as people paste them, plain or gzip; `-` or none reads standard input
    #[arg(value_name = "FILE", default_value = "-", hide_default_value = true)]
    files: Vec<PathBuf>,
}

pub(super) fn run(args: &Args, output: &Output) -> Outcome {
    let cancel = cancel_on_signals();
    let mut inputs =
        args.files.iter().map(|path| (path.display().to_string(), open(path, &cancel))).peekable();
    let is_snapshot =
        |(_, input): &(String, io::Result<Input>)| input.as_ref().is_ok_and(is_archive);
    if args.files.len() == 1
        && let Some((name, Ok(input))) = inputs.next_if(is_snapshot)
    {
        let report = archive::unpack(input).and_then(|snapshot| snapshot.explain());
        let report = report.map_err(|why| UsageError(format!("cannot read {name}: {why}")))?;
        return output.emit(&report, &text::snapshot::body);
    }
    let logs = inputs.map(|(name, input)| match input {
        Ok(input) if is_archive(&input) => {
            (name, Err(io::Error::other("it is an archive; explain a snapshot by itself")))
        }
        input => (name, input),
    });
    let report = sources::explain(logs, &cancel)?;
    output.emit(&report, &|page, report| text::explain::body(page, report, output.verbose > 0))
}

/// A file, with its start read already.
type Input = io::Chain<Cursor<Vec<u8>>, io::Take<Stream>>;

fn open(path: &Path, cancel: &Cancel) -> io::Result<Input> {
    let (mut stream, mut start) = (Stream::open(path, cancel)?, Vec::new());
    if stream.is_terminal() {
        log::warn!("paste a log and end it with Ctrl-D, or run `dmesg | hcadiag explain`");
    }
    // /dev/kmsg refuses a read that is smaller than its record.
    let mut piece = [0; 16 << 10];
    let mut has_ended = false;
    while !has_ended && (start.len() as u64) < archive::START_BYTES {
        match stream.read(&mut piece) {
            Ok(length) => {
                start.extend(&piece[..length]);
                has_ended = length == 0;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    // A terminal would wait for a second Ctrl-D.
    Ok(Cursor::new(start).chain(stream.take(if has_ended { 0 } else { u64::MAX })))
}

fn is_archive(input: &Input) -> bool {
    archive::is_archive(input.get_ref().0.get_ref())
}
