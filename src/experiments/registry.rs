//! An experiment as the command line and scenario files know it: by name, and by its arguments.

use clap::{ArgMatches, Args, Command};

use crate::card::experiment::Plan;

type Parse = fn(&[ArgMatches]) -> Result<Box<dyn Plan>, clap::Error>;

pub(crate) struct Registered {
    name: fn() -> &'static str,
    /// Adds its arguments and its help.
    pub(crate) augment: fn(Command) -> Command,
    /// The default plan, changed by each of these in turn.
    pub(crate) parse: Parse,
}

impl Registered {
    pub(super) const fn of<P: Plan + Args + Default>() -> Self {
        Self {
            name: || P::default().command(),
            augment: P::augment_args,
            parse: |all| {
                let mut plan = P::default();
                all.iter().try_for_each(|matches| plan.update_from_arg_matches(matches))?;
                Ok(Box::new(plan))
            },
        }
    }

    /// Such as `mkey fill`.
    pub(crate) fn name(&self) -> &'static str {
        (self.name)()
    }
}
