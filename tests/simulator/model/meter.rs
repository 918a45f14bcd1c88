//! Measuring how much of the heap belongs to one role, such as the head or a daemon.

use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

#[derive(Default)]
pub struct Meter {
    live: usize,
    pub peak: usize,
}

impl Meter {
    /// Runs `work`, and counts all that it allocates or frees for this role.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let before = HEAP.current_usage();
        HEAP.reset_peak_usage();
        let result = work();
        self.peak = self.peak.max((self.live + HEAP.peak_usage()).saturating_sub(before));
        self.live = (self.live + HEAP.current_usage()).saturating_sub(before);
        result
    }
}
