//! Backing memory with huge pages, which spares a large table most of its TLB misses.

use std::ops::Range;

/// Moves the memory at `addresses` to huge pages where the system allows it, which makes all of it
/// resident. It changes no byte, and takes about a millisecond for each 2 MiB.
#[cfg(not(portable))]
pub fn use_huge_pages(addresses: Range<usize>) {
    const HUGE_PAGE: usize = 2 << 20;
    /// Since Linux 6.1. Before that, a kernel thread does it bit by bit.
    const MADV_COLLAPSE: libc::c_int = 25;

    let start = addresses.start.next_multiple_of(HUGE_PAGE);
    let len = addresses.end.saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
    // The second would override an administrator's choice.
    let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let may_collapse = setting.is_ok_and(|setting| !setting.contains("[never]"));
    for advice in
        [libc::MADV_HUGEPAGE, MADV_COLLAPSE].into_iter().take(1 + usize::from(may_collapse))
    {
        // SAFETY: neither advice changes what any address holds, or whether it is valid.
        unsafe { libc::madvise(std::ptr::without_provenance_mut(start), len, advice) };
    }
}

#[cfg(portable)]
pub fn use_huge_pages(_: Range<usize>) {}
