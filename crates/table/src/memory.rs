//! Large zeroed arrays on huge pages.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// A zeroed array in a mapping of its own, on transparent huge pages where the kernel has them.
/// A page takes memory only once it is written.
pub struct HugeArray<T: Zeroable> {
    items: NonNull<[T]>,
    mapping: NonNull<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    pub bytes: usize,
}

/// Starts loading a value's first cache line.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    prefetch_address(std::ptr::from_ref(value).cast());
}

/// The same for all its cache lines.
#[inline(always)]
pub fn prefetch_whole<T>(value: &T) {
    let last = size_of::<T>().saturating_sub(1);
    for offset in (0..last).step_by(CACHE_LINE).chain((align_of::<T>() < CACHE_LINE).then_some(last)) {
        prefetch_address(std::ptr::from_ref(value).cast::<u8>().wrapping_add(offset));
    }
}

#[inline(always)]
fn prefetch_address(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can observe, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Loads a small value for its cache line alone. A tight loop of these has as many misses under way as one of
/// prefetches, and unlike those, none is dropped when the processor has no room for more.
#[inline(always)]
pub fn touch<T: Copy>(value: &T) {
    // SAFETY: a reference is aligned and valid for a read, and the value is `Copy`.
    unsafe { std::ptr::read_volatile(value) };
}

impl<T: Zeroable> HugeArray<T> {
    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        const { assert!(align_of::<T>() <= HUGE_PAGE) };
        let bytes = len.saturating_mul(size_of::<T>());
        let mapped = bytes.checked_add(HUGE_PAGE).ok_or(OutOfMemory { bytes })?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping, at an address of the kernel's choice, overlaps nothing.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), mapped, access, flags, -1, 0) };
        let base = NonNull::new(base.cast::<u8>())
            .filter(|_| base != libc::MAP_FAILED)
            .ok_or(OutOfMemory { bytes })?;
        // SAFETY: the mapping is one huge page longer than the array, so the aligned start and `bytes` after
        // it lie inside. The advice changes no content, and if it fails the pages are merely small.
        let start = unsafe {
            let start = base.add(base.addr().get().wrapping_neg() % HUGE_PAGE);
            libc::madvise(start.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE);
            start
        };
        Ok(Self {
            items: NonNull::slice_from_raw_parts(start.cast(), len),
            mapping: NonNull::slice_from_raw_parts(base, mapped),
        })
    }

    /// Takes all the memory now, so that no page fault comes later, in the middle of an attack.
    pub fn populate(&mut self)
    where
        T: Pod,
    {
        let bytes = bytemuck::cast_slice_mut::<T, u8>(self);
        // SAFETY: the range is the array's own, and the advice changes no content.
        if unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), libc::MADV_POPULATE_WRITE) } == 0 {
            return;
        }
        // Before Linux 5.14. A read comes first here, and can cost the huge page until the kernel joins it again.
        for byte in bytes.iter_mut().step_by(4096) {
            *byte = std::hint::black_box(*byte);
        }
    }

    /// Keeps the array for the rest of the process's life.
    pub fn leak(self) -> &'static mut [T] {
        let mut items = self.items;
        std::mem::forget(self);
        // SAFETY: the only owner is gone without unmapping, so this reference is unique and stays valid.
        unsafe { items.as_mut() }
    }
}

impl<T: Zeroable> Deref for HugeArray<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the items are aligned, mapped while `self` lives, and began as zeros, which are valid (`Zeroable`).
        unsafe { self.items.as_ref() }
    }
}

impl<T: Zeroable> DerefMut for HugeArray<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `&mut self` makes the reference unique.
        unsafe { self.items.as_mut() }
    }
}

impl<T: Zeroable> Drop for HugeArray<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `zeroed` made, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.mapping.as_ptr().cast(), self.mapping.len()) };
    }
}

// SAFETY: the array owns its items as a `Box<[T]>` does.
unsafe impl<T: Zeroable + Send> Send for HugeArray<T> {}
// SAFETY: as above.
unsafe impl<T: Zeroable + Sync> Sync for HugeArray<T> {}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the kernel refused {} MiB of memory", self.bytes >> 20)
    }
}

impl std::error::Error for OutOfMemory {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_starts_zeroed_on_a_huge_page_boundary_and_keeps_its_content() {
        let mut array = HugeArray::<u64>::zeroed(1 << 20).unwrap();
        assert_eq!(array.as_ptr().addr() % HUGE_PAGE, 0);
        array[512] = 7;
        array.populate();
        assert_eq!(array.iter().sum::<u64>(), 7);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(HugeArray::<u64>::zeroed(usize::MAX / 4).is_err());
        assert!(HugeArray::<u8>::zeroed(1 << 60).is_err());
    }
}
