//! `hcadiag explain`.

use std::path::PathBuf;

use super::args::cancel_on_signals;
use super::input::Stream;
use super::{Outcome, Output};
use crate::render::text;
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
    let logs = args.files.iter().map(|path| {
        let log = Stream::open(path, &cancel);
        if log.as_ref().is_ok_and(Stream::is_terminal) {
            log::warn!("paste a log and end it with Ctrl-D, or run `dmesg | hcadiag explain`");
        }
        (path.display().to_string(), log)
    });
    let report = sources::explain(logs, &cancel)?;
    output.emit(&report, &|page, report| text::explain::body(page, report, output.verbose > 0))
}
