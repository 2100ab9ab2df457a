//! The signals that would end the command with a card bound, or a file half written.

use std::sync::{Arc, OnceLock};

use signal_hook::consts::{
    SIGALRM, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ,
};

use super::Cancel;

/// What terminals, batch schedulers and limits send. SIGQUIT is left, to end a run at once.
const STOPPING: [i32; 7] = [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];

static CAUGHT: OnceLock<Cancel> = OnceLock::new();

/// From the first call on, these signals no longer end the process, and make this request.
pub(crate) fn catch() -> Cancel {
    let install = || {
        let cancel = Cancel::default();
        let caught = STOPPING.into_iter().try_for_each(|signal| cancel.request_on(signal));
        // With a handler, a write past `ulimit -f` fails like one to a full disk.
        let ignored = signal_hook::flag::register(SIGXFSZ, Arc::default());
        if let Err(error) = caught.and(ignored) {
            log::warn!("a signal may end this run without teardown: {error}");
        }
        cancel
    };
    CAUGHT.get_or_init(install).clone()
}

/// From now on Ctrl-Z does nothing, since a process that it stops would keep the card's semaphores.
pub(crate) fn refuse_suspension() {
    if let Err(error) = signal_hook::flag::register(SIGTSTP, Arc::default()) {
        log::warn!("Ctrl-Z may stop this run with a semaphore held: {error}");
    }
}

/// The signal that was caught, if one was.
pub(crate) fn caught() -> Option<u8> {
    CAUGHT.get()?.signal()
}
