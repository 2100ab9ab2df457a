//! Traces, read back: our own, and the commands that mlx5_core logs.

mod failures;
mod json_lines;
mod kernel;
pub(crate) mod listing;
pub(crate) mod read;
pub(crate) mod summary;
pub(crate) mod unpack;
