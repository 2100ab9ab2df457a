//! A userspace driver and diagnosis tool for Mellanox adapters.
