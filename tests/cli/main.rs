//! The `hcadiag` binary, run as its users run it.

mod model;
mod support;
mod usage;
