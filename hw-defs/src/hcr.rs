//! The command register that mthca and mlx4 share.
