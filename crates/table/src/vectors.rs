//! Ordinary code, compiled a second time for newer processors.

/// Runs `work` with the instructions of x86-64-v3 if the processor has them. Only what is inlined into it gets them, so
/// mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if *x86::IS_NEW {
        // SAFETY: the processor has every feature that the function is compiled for.
        return unsafe { x86::run(work) };
    }
    portable(work)
}

#[inline(never)]
fn portable<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::sync::LazyLock;

    pub(super) static IS_NEW: LazyLock<bool> = LazyLock::new(|| {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("movbe")
            && is_x86_feature_detected!("popcnt")
    });

    #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,movbe,popcnt")]
    pub(super) fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}
