//! Runs a hot loop with the widest vectors that the processor has, chosen at run time.

/// Calls `work`, compiled for AVX2 where the processor has it and for the baseline elsewhere.
///
/// Only what is inlined into `work` gains, so mark it and its callees `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the features, as just checked.
        return unsafe { with_avx2(work) };
    }
    work()
}
