//! Device models of Mellanox adapters.
