//! The memory of a finished forest.

use std::ops::Deref;

use bytemuck::Zeroable;
use weir_table::HugeArray;

/// From this size on, misses in the TLB cost more than the rest of a huge page.
const LARGE_BYTES: usize = 1 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// An array that is on huge pages if it is large. Then zeros follow the items.
pub(super) enum Table<T: Zeroable> {
    Small(Box<[T]>),
    Large(HugeArray<T>),
}

impl<T: Zeroable + Copy> From<Vec<T>> for Table<T> {
    fn from(items: Vec<T>) -> Self {
        let bytes = size_of_val(items.as_slice());
        let room = bytes.next_multiple_of(HUGE_PAGE).div_ceil(size_of::<T>());
        match (bytes >= LARGE_BYTES).then(|| HugeArray::zeroed(room)) {
            Some(Ok(mut array)) => {
                array[..items.len()].copy_from_slice(&items);
                Self::Large(array)
            }
            _ => Self::Small(items.into()),
        }
    }
}

impl<T: Zeroable> Deref for Table<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::Small(items) => items,
            Self::Large(items) => items,
        }
    }
}
