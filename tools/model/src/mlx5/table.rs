//! Objects by number.

use std::collections::BTreeMap;
use std::ops::Range;

use hw_defs::mlx5::Status;

use super::refusal::{Outcome, Stop, refuse};

const ABSENT: Stop = refuse(Status::BAD_RES_ERR, "it names an object that does not exist");
const FULL: Stop = refuse(Status::LIM_ERR, "the card holds no more of these objects");

pub(super) struct ObjectTable<T> {
    objects: BTreeMap<u32, T>,
    /// Numbers that have been used and are free again.
    recycled: Vec<u32>,
}

impl<T> Default for ObjectTable<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), recycled: Vec::new() }
    }
}

impl<T> ObjectTable<T> {
    /// Gives `object` one of `numbers`, which must be the same range each time.
    pub fn insert(&mut self, numbers: Range<u64>, object: T) -> Outcome<u32> {
        let fresh = u32::try_from(numbers.start + self.objects.len() as u64).ok();
        let number =
            self.recycled.pop().or(fresh).filter(|&number| numbers.contains(&number.into()));
        let number = number.ok_or(FULL)?;
        self.objects.insert(number, object);
        Ok(number)
    }

    pub fn remove(&mut self, number: u32) -> Outcome<T> {
        let object = self.objects.remove(&number).ok_or(ABSENT)?;
        self.recycled.push(number);
        Ok(object)
    }

    pub fn get(&self, number: u32) -> Outcome<&T> {
        self.objects.get(&number).ok_or(ABSENT)
    }

    pub fn get_mut(&mut self, number: u32) -> Outcome<&mut T> {
        self.objects.get_mut(&number).ok_or(ABSENT)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.objects.values()
    }
}
