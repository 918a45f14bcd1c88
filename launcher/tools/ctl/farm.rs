//! A farm's progress and its running tasks, as text and as JSON.

use serde_json::{Value, json};

use super::table::table;
use crate::head::{FarmView, TaskView};
use crate::ui::message::{clock_time, folded, progress, shorten};

pub fn progress_line(farm: &FarmView) -> String {
    format!("  {}; {}", progress::counts(&farm.progress), progress::slot_use(&farm.progress))
}

pub fn task_table(farm: &FarmView) -> Vec<String> {
    let row = |task: &TaskView| {
        [
            task.id.task.to_string(),
            task.id.number.to_string(),
            folded(task.hosts.iter().map(|host| &**host)),
            task.slots.to_string(),
            clock_time(task.age.as_secs()),
            state(task).into(),
            shorten(task.text.clone()),
        ]
    };
    let columns = [">TASK", ">TRY", "HOSTS", ">SLOTS", ">AGE", "STATE", "COMMAND"];
    table(columns, farm.running.iter().map(row))
}

fn state(task: &TaskView) -> &'static str {
    if task.is_waiting { "waiting" } else { "running" }
}

pub fn to_json(FarmView { progress, running }: &FarmView) -> Value {
    let task = |task: &TaskView| {
        json!({
            "task": task.id.task,
            "try": task.id.number,
            "hosts": task.hosts,
            "slots": task.slots,
            "seconds": task.age.as_secs_f64(),
            "state": state(task),
            "text": task.text,
        })
    };
    json!({
        "total": progress.total,
        "skipped": progress.skipped,
        "succeeded": progress.succeeded,
        "failed": progress.failed,
        "running": progress.running,
        "seconds": progress.elapsed.as_secs_f64(),
        "slots": progress.slots,
        "busy": progress.busy,
        "tasks": Vec::from_iter(running.iter().map(task)),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::head::{Progress, TryId};

    #[test]
    fn a_running_task_is_listed_with_its_text_escaped() {
        let task = TaskView {
            id: TryId { position: 0, task: 12, number: 2 },
            text: "./app \x1b[2J".into(),
            hosts: vec!["n1".into(), "n2".into()],
            slots: 4,
            age: Duration::from_secs(61),
            is_waiting: true,
        };
        let farm = FarmView { progress: Progress::default(), running: vec![task] };
        let expected = [
            "  TASK  TRY  HOSTS   SLOTS      AGE  STATE    COMMAND",
            "    12    2  n[1-2]      4  0:01:01  waiting  ./app \\u{1b}[2J",
        ];
        assert_eq!(task_table(&farm), expected);
        let json = to_json(&farm);
        assert_eq!(json["tasks"][0]["hosts"], json!(["n1", "n2"]));
        assert_eq!(json["total"], Value::Null);
    }
}
