//! What a program above the verbs library says has failed.

use crate::base::Errno;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Application {
    /// Its name, where the format of the line shows it.
    pub(crate) program: Option<&'static str>,
    pub(crate) failure: VerbsFailure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum VerbsFailure {
    Registration {
        errno: Option<Errno>,
        is_gpu_memory: bool,
    },
    /// Prose that speaks of a failing registration, and gives no errno.
    RegistrationMentioned,
    Call(Verb, Option<Errno>),
    /// A DEVX command, of which the program prints the name of the object or command.
    Devx {
        syndrome: u32,
    },
    NoDevice {
        /// The program goes on over another transport.
        has_fallback: bool,
    },
    /// DPDK finds no verbs device behind a PCI function.
    NoVerbsForFunction,
    PortNotActive,
    /// A library warns that little memory can be registered.
    LowLimit,
    Event(AsyncEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    /// All that DPDK does to take a function.
    Probe,
    OpenDevice,
    AllocUar,
    AllocPd,
    CreateCq,
    CreateQp,
    ModifyQp,
    CreateAh,
}

/// The asynchronous events of verbs that tell of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AsyncEvent {
    DeviceFatal,
    PortError,
    CqError,
    QpFatal,
    QpRequestError,
    QpAccessError,
}
