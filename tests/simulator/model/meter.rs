//! Measuring how much of the heap belongs to one role, such as the head or a daemon.

use peak_alloc::PeakAlloc;
use protocol::DaemonId;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The heaps of the head, of the first daemon and of the last.
pub struct Meters {
    pub last: DaemonId,
    all: [Meter; 3],
}

impl Meters {
    pub fn new() -> Self {
        Self { last: DaemonId(0), all: Default::default() }
    }

    pub fn watches(&self, place: DaemonId) -> bool {
        self.position(place).is_some()
    }

    fn position(&self, place: DaemonId) -> Option<usize> {
        [DaemonId(0), DaemonId(1), self.last].iter().position(|&it| it == place)
    }

    /// Runs `work`, and counts all that it allocates or frees for the process at this place.
    pub fn measure<T>(&mut self, place: DaemonId, work: impl FnOnce() -> T) -> T {
        match self.position(place) {
            Some(position) => self.all[position].measure(work),
            None => work(),
        }
    }

    pub fn peaks(&self) -> [usize; 3] {
        self.all.each_ref().map(|it| it.peak)
    }
}

#[derive(Default)]
struct Meter {
    live: usize,
    peak: usize,
}

impl Meter {
    fn measure<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let before = HEAP.current_usage();
        HEAP.reset_peak_usage();
        let result = work();
        self.peak = self.peak.max((self.live + HEAP.peak_usage()).saturating_sub(before));
        self.live = (self.live + HEAP.current_usage()).saturating_sub(before);
        result
    }
}
