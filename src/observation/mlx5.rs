//! What the mlx5 driver tells, as data.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mlx5Outcome {}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mlx5Absurdity {}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mlx5Limitation {}
