//! The file in which a rank records its Python exception, as PyTorch's `@record` does.
//!
//! It holds JSON. `message.message` is the exception, and `message.extraInfo.py_callstack` is the
//! traceback as Python prints it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use protocol::Plan;
use rmaps::Rank;
use serde_json::Value;

/// The longest that a stalled file system can delay the news of a rank's exit.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// A longer file is not used.
const MAX_FILE_LENGTH: u64 = 1 << 20;
/// The most characters that are kept of the exception, and of its location.
const MAX_TEXT_LENGTH: usize = 200;

/// `directory` is the job's, which exists while its ranks run.
pub(super) fn path(directory: &Path, plan: &Plan, rank: Rank) -> PathBuf {
    directory.join(format!("error.{}.{}.{rank}.json", plan.job, plan.restart_count))
}

/// Returns the exception as one line, and the time at which it was written. The file is removed, so that
/// many restarts do not fill the disk. It may block.
pub(super) fn take(path: &Path) -> Option<(String, SystemTime)> {
    // Without the flag, opening a FIFO would wait for a writer.
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).ok()?;
    _ = fs::remove_file(path);
    let written = file.metadata().ok()?.modified().ok()?;
    let mut content = Vec::new();
    file.take(MAX_FILE_LENGTH).read_to_end(&mut content).ok()?;
    // A time before 1970 cannot be sent.
    Some((summary(&content)?, written.max(SystemTime::UNIX_EPOCH)))
}

fn summary(content: &[u8]) -> Option<String> {
    let message = &serde_json::from_slice::<Value>(content).ok()?["message"];
    let exception = message.as_str().or(message["message"].as_str())?;
    // An exception without a message is recorded as `KeyError: `.
    let exception = shorten(exception.trim().lines().next()?.trim_end_matches([':', ' ']));
    Some(match message["extraInfo"]["py_callstack"].as_str().and_then(location) {
        Some(location) => format!("{exception} ({})", shorten(&location)),
        None => exception,
    })
}

/// The file and line of the innermost call in the user's own code, or else of the innermost call.
fn location(traceback: &str) -> Option<String> {
    let mut calls = traceback.lines().rev().filter_map(|line| {
        let (file, rest) = line.trim_start().strip_prefix("File \"")?.rsplit_once("\", line ")?;
        Some((file, rest.split(',').next()?.parse::<u32>().ok()?))
    });
    let is_library = |file: &str| ["-packages/", "/lib/python"].iter().any(|it| file.contains(it));
    let (file, line) =
        calls.clone().find(|(file, _)| !is_library(file)).or_else(|| calls.next())?;
    Some(format!("{}:{line}", file.rsplit('/').next()?))
}

/// Also replaces control characters with spaces.
fn shorten(text: &str) -> String {
    let mut letters = text.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let kept = String::from_iter(letters.by_ref().take(MAX_TEXT_LENGTH));
    if letters.next().is_some() { kept + "..." } else { kept }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "  File \"/home/a/train.py\", line 12, in main\n    step()\n";
    const LIBRARY: &str = "  File \"/v/site-packages/torch/linear.py\", line 134, in forward\n";

    fn recorded(message: &str, calls: &[&str]) -> String {
        let extra = serde_json::json!({"py_callstack": calls.concat(), "timestamp": "1"});
        let content = serde_json::json!({"message": {"message": message, "extraInfo": extra}});
        summary(content.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn the_location_is_in_the_users_code_if_possible() {
        let text = recorded("ValueError: bad batch", &[LIBRARY, OWN, LIBRARY]);
        assert_eq!(text, "ValueError: bad batch (train.py:12)");
        assert_eq!(recorded("KeyError: ", &[LIBRARY]), "KeyError (linear.py:134)");
    }

    #[test]
    fn the_text_is_one_short_line() {
        assert_eq!(recorded("A: \x1b[2Jb\nmore", &[]), "A:  [2Jb");
        assert_eq!(recorded(&"é".repeat(999), &[]), "é".repeat(MAX_TEXT_LENGTH) + "...");
    }

    #[test]
    fn other_content_is_no_exception() {
        for content in
            ["", "{\"message\": {\"mess", "[1]", "{\"message\": 1}", "{\"message\": \"\"}"]
        {
            assert_eq!(summary(content.as_bytes()), None, "{content}");
        }
    }
}
