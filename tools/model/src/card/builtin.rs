//! The cards that are built into the program.

/// Each card's name and file.
pub(crate) const FILES: &[(&str, &str)] = &[
    // mlx5

    // mthca and mlx4
];
