//! A rank's stack in words that are equal for ranks at the same place.
//!
//! Addresses and arguments are left out. So are the frames inside an MPI call, since ranks that
//! wait there poll, and each stops in another function.

use serde_json::Value;

/// `frames` is the list from `-stack-list-frames`, with the innermost first.
fn outside_mpi(frames: &Value) -> &[Value] {
    let frames = frames.as_array().map_or(&[][..], Vec::as_slice);
    &frames[frames.iter().rposition(|it| mpi_call(it).is_some()).unwrap_or(0)..]
}

fn mpi_call(frame: &Value) -> Option<&str> {
    let name = frame["func"].as_str()?;
    Some(name.strip_prefix('P').unwrap_or(name)).filter(|it| it.starts_with("MPI_"))
}

fn function(frame: &Value) -> &str {
    mpi_call(frame).or(frame["func"].as_str()).unwrap_or("??")
}

fn with_line(frame: &Value) -> String {
    match (frame["file"].as_str(), frame["line"].as_str(), mpi_call(frame)) {
        (Some(file), Some(line), None) => format!("{} at {file}:{line}", function(frame)),
        _ => function(frame).to_owned(),
    }
}

/// A line for each frame.
pub fn whole(frames: &Value) -> String {
    outside_mpi(frames).iter().map(|frame| with_line(frame) + "\n").collect()
}

/// One line, with the innermost frame of the user's own code.
pub fn summary(frames: &Value) -> String {
    let frames = outside_mpi(frames);
    // The debug information of a distribution's libraries has relative paths.
    let is_own = |frame: &Value| {
        mpi_call(frame).is_none()
            && frame["fullname"].as_str().is_some_and(|it| it.starts_with('/'))
    };
    match (frames.iter().position(is_own), frames) {
        (Some(own @ 1..), _) => {
            let (called, caller) = (function(&frames[own - 1]), with_line(&frames[own]));
            format!("stopped in {called}, called from {caller}\n")
        }
        (_, [first, ..]) => format!("stopped in {}\n", with_line(first)),
        (_, []) => "stopped\n".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn frames_inside_mpi_are_left_out() {
        let main = json!({"func": "main", "file": "a.c", "fullname": "/src/a.c", "line": "9"});
        let frames = json!([{"func": "poll"}, {"func": "PMPI_Wait"}, {"func": "PMPI_Recv"}, main]);
        assert_eq!(whole(&frames), "MPI_Recv\nmain at a.c:9\n");
        assert_eq!(summary(&frames), "stopped in MPI_Recv, called from main at a.c:9\n");
        assert_eq!(summary(&json!([main])), "stopped in main at a.c:9\n");
        assert_eq!(summary(&json!([{"func": "poll"}, {}])), "stopped in poll\n");
    }
}
