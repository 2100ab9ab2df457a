//! Ordering between this CPU and a device.
//!
//! Rust's fences order CPUs only. On arm64 a device sits in the outer shareable domain, which they
//! do not reach. The instructions are those of rdma-core's `util/udma_barrier.h`.

#![allow(unsafe_code)]

/// Earlier writes to DMA memory or registers reach the device before later ones.
#[inline]
pub(crate) fn to_device() {
    cfg_select! {
        target_arch = "x86_64" => std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst),
        target_arch = "aarch64" => {
            // SAFETY: a barrier on mapped memory changes no register and no memory.
            unsafe { std::arch::asm!("dmb oshst", options(nostack, preserves_flags)) }
        }
        _ => std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst),
    }
}

/// Reads after an ownership check see all that the device wrote before it gave up ownership.
#[inline]
pub(crate) fn from_device() {
    cfg_select! {
        target_arch = "x86_64" => {
            // SAFETY: a barrier on mapped memory changes no register and no memory.
            unsafe { std::arch::asm!("lfence", options(nostack, preserves_flags)) }
        }
        target_arch = "aarch64" => {
            // SAFETY: a barrier on mapped memory changes no register and no memory.
            unsafe { std::arch::asm!("dmb oshld", options(nostack, preserves_flags)) }
        }
        _ => std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst),
    }
}
