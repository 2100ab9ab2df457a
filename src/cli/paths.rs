//! Keeps an output from replacing an input, or another output.

use std::path::{Path, PathBuf};

use clap::ArgMatches;

use crate::base::UsageError;
use crate::card::Target;

/// The arguments that name a file to write. Any other path is read.
const OUTPUTS: [&str; 5] = ["archive", "junit", "html", "trace", "export_card"];

pub(super) fn refuse_overlap(matches: &ArgMatches) -> Result<(), UsageError> {
    if let Some((_, subcommand)) = matches.subcommand() {
        return refuse_overlap(subcommand);
    }
    let (mut outputs, mut inputs) = (Vec::new(), Vec::new());
    for id in matches.ids().map(clap::Id::as_str) {
        let paths =
            matches.try_get_many::<PathBuf>(id).ok().flatten().into_iter().flatten().cloned();
        let targets = matches.try_get_many::<Target>(id).ok().flatten().into_iter().flatten();
        let card_files = targets.filter_map(|target| match target {
            Target::Model(card) if card.contains(['.', '/']) => Some(PathBuf::from(card)),
            _ => None,
        });
        if OUTPUTS.contains(&id) { &mut outputs } else { &mut inputs }
            .extend(paths.chain(card_files));
    }
    // The shell may have redirected these to files, which are then as much in use.
    inputs.extend(["/dev/stdin", "/dev/stdout", "/dev/stderr"].map(PathBuf::from));
    let mut taken: Vec<PathBuf> =
        inputs.iter().filter(|input| input.is_file()).map(|input| resolved(input)).collect();
    for output in outputs {
        if taken.contains(&resolved(&output)) {
            let output = output.display();
            return Err(UsageError(format!(
                "{output} is also an input or another output of this command; choose another name"
            )));
        }
        taken.push(resolved(&output));
    }
    Ok(())
}

/// The same for every spelling of a file, whether or not it exists yet.
fn resolved(path: &Path) -> PathBuf {
    let in_its_folder = || {
        let absolute = std::path::absolute(path).ok()?;
        Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?))
    };
    path.canonicalize().ok().or_else(in_its_folder).unwrap_or_else(|| path.to_owned())
}
