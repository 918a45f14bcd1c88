//! What the tests of the task farm share.

use serde_json::Value;

use super::{everywhere, ok, write};

/// Runs `test` with a prun command for two slots: on the launcher's machine, and then on two other
/// hosts. Each time the working directory is empty but for the script `await FILE...`, which
/// waits until those files exist.
pub fn in_each_place(test: impl Fn(&str)) {
    everywhere(|place| {
        ok("rm -rf ./*");
        write_await();
        test(&format!("prun {place}"));
    });
}

pub fn write_await() {
    write("await", "#!/bin/sh\nfor file; do until [ -e $file ]; do sleep 0.02; done; done\n");
    ok("chmod +x await");
}

/// Writes the file `tasks`.
pub fn write_tasks(lines: &[&str]) {
    write("tasks", lines.join("\n"));
}

/// The whole records in the file `log`.
pub fn records() -> Vec<Value> {
    ok("cat log").stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// These fields of each record, with spaces between them. The records are sorted.
pub fn logged(fields: &[&str]) -> Vec<String> {
    let line = |record: &Value| {
        Vec::from_iter(fields.iter().map(|it| record[it].to_string().replace('"', ""))).join(" ")
    };
    let mut lines = Vec::from_iter(records().iter().map(line));
    lines.sort_unstable();
    lines
}

/// Kills the first process of prun on a host. The others then clean up.
pub fn kill_daemon(host: &str) {
    ok(format!(
        "pkill -KILL --oldest -x prun --nslist net --ns $(ip netns pids {host} | sort -n | head -1)"
    ));
}
