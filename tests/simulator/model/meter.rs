//! The share of the heap that belongs to one role.

use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

#[derive(Default)]
pub struct Meter {
    live: usize,
    pub peak: usize,
}

impl Meter {
    /// All that `work` allocates or frees is put down to the role.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let before = HEAP.current_usage();
        HEAP.reset_peak_usage();
        let result = work();
        self.peak = self.peak.max((self.live + HEAP.peak_usage()).saturating_sub(before));
        self.live = (self.live + HEAP.current_usage()).saturating_sub(before);
        result
    }
}
