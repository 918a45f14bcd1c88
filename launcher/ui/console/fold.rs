//! `--fold-output`: a line that many ranks write is shown once. Each rank's lines keep their order.

use std::collections::HashMap;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::head::Printout;

/// A batch ends when no output has come for this long.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);
/// The longest that a line is held back.
const MAX_DELAY: Duration = Duration::from_secs(1);
/// The most bytes that are held back. Flow control lets a node send more only after its output is
/// written, so holding more would only stall the ranks.
const MAX_BYTES: usize = 256 << 10;

/// A line, and the ranks that wrote it.
pub struct Line<'a> {
    pub text: &'a [u8],
    pub ranks: Vec<u32>,
}

/// Returns `first` and the printouts that come soon after it.
pub fn collect_batch(first: Printout, printouts: &Receiver<Printout>) -> Vec<Printout> {
    let (start, mut batch, mut bytes) = (Instant::now(), vec![first], 0);
    while let Some(Printout::Output(output, _)) = batch.last() {
        bytes += output.bytes.len();
        let time_left = MAX_DELAY.checked_sub(start.elapsed()).filter(|_| bytes < MAX_BYTES);
        match time_left.and_then(|left| printouts.recv_timeout(left.min(IDLE_TIMEOUT)).ok()) {
            Some(next) => batch.push(next),
            None => break,
        }
    }
    batch
}

/// For each piece of output in the batch, returns the lines that no earlier piece had.
pub fn fold<'a>(batch: impl Iterator<Item = &'a Printout>) -> std::vec::IntoIter<Vec<Line<'a>>> {
    let mut pieces: Vec<Vec<Line<'a>>> = Vec::new();
    // A place is the index of a piece and the index of a line in it. `places` lists where each text
    // is, in ascending order. `latest` has the place of each rank's last line.
    let (mut places, mut latest) = (HashMap::<_, Vec<(usize, usize)>>::new(), HashMap::new());
    for printout in batch {
        let Printout::Output(output, _) = printout else { continue };
        let piece = pieces.len();
        pieces.push(Vec::new());
        for text in output.bytes.split_inclusive(|&byte| byte == b'\n') {
            let known = places.entry((output.proc.job, output.stream as u8, text)).or_default();
            let after = known.partition_point(|place| Some(place) <= latest.get(&output.proc));
            // An unfinished line is never folded, since each rank may finish it differently.
            let place =
                known.get(after).copied().filter(|_| text.ends_with(b"\n")).unwrap_or_else(|| {
                    pieces[piece].push(Line { text, ranks: Vec::new() });
                    known.push((piece, pieces[piece].len() - 1));
                    known[known.len() - 1]
                });
            pieces[place.0][place.1].ranks.push(output.proc.rank.0);
            latest.insert(output.proc, place);
        }
    }
    pieces.into_iter()
}
