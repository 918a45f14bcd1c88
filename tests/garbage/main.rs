//! Seeded garbage for every reader of another process's bytes. `fuzz/` goes deeper with the same entry.

mod readers;

use fastrand::Rng;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Mostly what has a meaning in some protocol, with lengths that claim far too much.
#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"\0", b"\x01", b"\x02", b"\x02\x01", b"\x02\0", b"\0\0\0\x01", b"\x08job\0", b"\x27", b"\x18", b"\x2a", b"\xfe\xfd\x02",
    b"\xff\xff\xff\xff\x0f", b"\xff\xff\xff\x7f", b"cmd=", b"mcmd=spawn\n", b"put", b"get", b"kvs-put;", b" key=a", b"\n", b";", b"endcmd\n",
];

#[test]
fn no_bytes_make_a_reader_panic_or_allocate_on_their_word() {
    for seed in 0..100_000 {
        let mut rng = Rng::with_seed(seed);
        let mut input = vec![rng.u8(..7), 2, rng.u8(..36)];
        input.truncate(if input[0] == 1 { 3 } else { 1 });
        for _ in 0..rng.usize(..24) {
            match rng.choice(PIECES).filter(|_| rng.u8(..4) > 0) {
                Some(piece) => input.extend(*piece),
                None => input.push(rng.u8(..64)),
            }
        }
        readers::read(&input);
        assert!(HEAP.peak_usage() < 8 << 20, "seed {seed}");
    }
}
