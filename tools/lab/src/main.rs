//! The lab: the models, met by a real kernel in QEMU guests.

fn main() {}
