//! The firmware as a driver meets it: through registers, DMA and interrupts.

mod driver;
mod events;
mod faults;
mod ipxe;
mod keys;
mod lifecycle;
mod shared_receive;
mod transport;
mod vport;
mod work;
