//! Showing once a line that many ranks write. Each rank's lines keep their order.

use std::collections::HashMap;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::head::Printout;

/// Lines are held until the ranks have been quiet for so long, or for the longer time in all.
const QUIET: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(1);
/// What is held has no credit yet, so holding more would only stall the ranks.
const MOST_BYTES: usize = 256 << 10;

pub struct Line<'a> {
    pub text: &'a [u8],
    pub ranks: Vec<u32>,
}

/// `first` and what follows it closely.
pub fn gather(first: Printout, printouts: &Receiver<Printout>) -> Vec<Printout> {
    let (start, mut batch, mut bytes) = (Instant::now(), vec![first], 0);
    while let Some(Printout::Output(output, _)) = batch.last() {
        bytes += output.bytes.len();
        let patience = LONGEST.checked_sub(start.elapsed()).filter(|_| bytes < MOST_BYTES);
        match patience.and_then(|left| printouts.recv_timeout(left.min(QUIET)).ok()) {
            Some(next) => batch.push(next),
            None => break,
        }
    }
    batch
}

/// For each piece of output, the lines that it is the first to have.
pub fn fold<'a>(batch: impl Iterator<Item = &'a Printout>) -> std::vec::IntoIter<Vec<Line<'a>>> {
    let mut pieces: Vec<Vec<Line<'a>>> = Vec::new();
    // Places are a piece and a line in it. Those of one text are in ascending order.
    let (mut places, mut latest) = (HashMap::<_, Vec<(usize, usize)>>::new(), HashMap::new());
    for printout in batch {
        let Printout::Output(output, _) = printout else { continue };
        let piece = pieces.len();
        pieces.push(Vec::new());
        for text in output.bytes.split_inclusive(|&byte| byte == b'\n') {
            let known = places.entry((output.proc.job, output.stream as u8, text)).or_default();
            let after = known.partition_point(|place| Some(place) <= latest.get(&output.proc));
            // The rest of an unfinished line will be one rank's.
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
