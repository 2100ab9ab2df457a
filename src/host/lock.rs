//! One hcadiag at a time on a function.

use std::fs::{File, TryLockError};

use super::Function;
use crate::observation::Sharing;

/// A lock on the function's own directory in sysfs. So every user meets the same lock, it needs no
/// writable place, and it ends with the process however that ends.
pub(crate) struct Lock {
    _directory: Option<File>,
}

impl Function<'_> {
    pub(crate) fn lock(&self) -> Result<Lock, Sharing> {
        let directory = File::open(self.directory()).map_err(TryLockError::Error);
        match directory.and_then(|directory| directory.try_lock().map(|()| directory)) {
            Ok(directory) => Ok(Lock { _directory: Some(directory) }),
            Err(TryLockError::WouldBlock) => Err(Sharing::Locked),
            Err(TryLockError::Error(error)) => {
                log::warn!(
                    "only VFIO keeps another run off {}, for want of a lock: {error}",
                    self.address
                );
                Ok(Lock { _directory: None })
            }
        }
    }
}
