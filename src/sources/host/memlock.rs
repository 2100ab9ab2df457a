//! The limit on pinned memory, against what a card needs.

use hw_defs::adapters::{Family, Product};
use hw_defs::mthca::Chip;

use super::Function;
use crate::observation::{Access, Need};

const MIB: u64 = 1 << 20;
/// With this much, every experiment runs at its default size.
pub(super) const AMPLE_PIN_LIMIT: u64 = 1024 * MIB;
/// Guard pages are pinned too, but are not counted.
const GUARD_SHARE: u64 = 8;

/// The most that can be mapped under this limit.
pub(crate) fn pinnable(limit: u64) -> u64 {
    limit - limit / GUARD_SHARE
}

/// The limit on pinned memory, with what its cure needs to know.
pub(crate) fn memlock(limit: u64, need: Need) -> Access {
    let shell = rustix::process::getppid().map(|parent| parent.as_raw_nonzero().get());
    Access::Memlock { limit, need, uid: rustix::process::geteuid().as_raw(), shell }
}

/// What such a card takes before it has a single key.
fn bytes_to_start(product: &Product) -> u64 {
    let is_memfree = Chip::from_device_id(product.device_id).is_some_and(Chip::is_memfree);
    match product.family {
        // Only queues: the physical function gives the pages, or the card has memory of its own.
        _ if product.is_virtual => MIB,
        Family::Mthca if !is_memfree => MIB,
        // The firmware area, and the tables of Linux's default profile.
        Family::Mthca => 10 * MIB,
        Family::Mlx4 => 26 * MIB,
        // A recorded ConnectX-4 Lx asked for 6 boot pages and 12,868 init pages.
        Family::Mlx5 => 51 * MIB,
    }
}

impl Function<'_> {
    pub(super) fn memlock_shortfall(&self) -> Option<Access> {
        let (limit, bytes) = (self.host.kernel.pin_limit()?, bytes_to_start(self.product()?));
        (pinnable(limit) < bytes).then(|| memlock(limit, Need::Expected(bytes)))
    }
}
