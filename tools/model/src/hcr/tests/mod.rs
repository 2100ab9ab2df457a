//! The mthca and mlx4 models, driven by hand.

mod bring_up;
mod driver;
mod faults;
mod ipxe;
mod violations;

const MTHCA: [&str; 3] = ["sinai", "arbel", "tavor"];
const MLX4: [&str; 2] = ["cx1", "cx3"];
/// The cards that keep their tables in host memory.
const WITH_ICM: [&str; 4] = ["sinai", "arbel", "cx1", "cx3"];
const ALL: [&str; 5] = ["sinai", "arbel", "tavor", "cx1", "cx3"];
