//! What the mthca and mlx4 drivers tell, as data.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HcrOutcome {}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HcrAbsurdity {}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HcrLimitation {}
