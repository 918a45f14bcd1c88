//! The tasks of a farm: what they have in common, and what differs from try to try.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pfexec::{Exit, Usage};
use rmaps::Binding;
use serde::{Deserialize, Serialize};

use crate::plan::{App, Common, Directory, Variables};
use crate::problem::Problem;

/// In a task that is one process, this variable tells an inner prun how to reach the farm.
pub const FARM_VARIABLE: &str = "PRUN_FARM";

/// One try of one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskTry {
    /// The task's number. Tasks, tries and slots count from 1.
    pub number: u64,
    pub try_number: u32,
    /// No other running task has this slot number.
    pub slot: u32,
    /// The line, or the value for a template.
    pub value: OsString,
}

impl TaskTry {
    /// prun's own variables, then those of GNU parallel and of TACC's launcher.
    pub fn variables(&self) -> [(&'static str, OsString); 7] {
        let (number, slot) = (|| self.number.to_string().into(), self.slot);
        [
            ("PRUN_TASK", number()),
            ("PRUN_TASK_VALUE", self.value.clone()),
            ("PRUN_TASK_TRY", self.try_number.to_string().into()),
            ("PARALLEL_SEQ", number()),
            ("PARALLEL_JOBSLOT", slot.to_string().into()),
            ("LAUNCHER_JID", number()),
            ("LAUNCHER_TSK_ID", (slot - 1).to_string().into()),
        ]
    }
}

/// The parts of a farm's command line in which `{}` is a task's value and `{#}` its number.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Template {
    /// Each program's command. There is none if the values are shell commands.
    pub commands: Vec<Vec<OsString>>,
    /// Each program's `--wdir`, if that has a placeholder. It is relative to `here`.
    pub directories: Vec<Option<OsString>>,
    /// The names of the variables to which `-x` gives a value with a placeholder.
    pub variables: Vec<OsString>,
    pub here: OsString,
}

impl Template {
    pub fn has_placeholder(text: &OsStr) -> bool {
        fill(text, 0, "".as_ref()) != text
    }

    pub fn is_for_lines(&self) -> bool {
        self.commands.is_empty()
    }

    /// The task as a shell command: the line itself, or the filled and quoted template.
    pub fn text(&self, number: u64, value: &OsStr) -> OsString {
        if self.is_for_lines() {
            return value.to_owned();
        }
        let words = self.commands.join(&OsString::from(":"));
        let words = Vec::from_iter(words.iter().map(|word| fill(word, number, value)));
        let quoter = shlex::bytes::Quoter::new().allow_nul(true);
        OsString::from_vec(quoter.join(words.iter().map(|it| it.as_bytes())).unwrap_or_default())
    }

    /// Makes the program with this `index` that of one task. The command stays empty for a line.
    pub fn apply(&self, index: usize, app: &App, task: &TaskTry) -> App {
        let fill = |text: &OsString| fill(text, task.number, &task.value);
        let mut app = App { command: app.command.iter().map(fill).collect(), ..app.clone() };
        if let Some(directory) = &self.directories[index] {
            let path: PathBuf = Path::new(&self.here).join(fill(directory)).components().collect();
            app.directory = Directory::Required(path.into());
        }
        for (_, value) in app.variables.iter_mut().filter(|(it, _)| self.variables.contains(it)) {
            *value = fill(value);
        }
        app.variables.extend(task.variables().map(|(name, value)| (name.into(), value)));
        app
    }
}

/// Replaces the placeholders in one pass, so that those inside `value` stay as they are.
fn fill(text: &OsStr, number: u64, value: &OsStr) -> OsString {
    let (mut rest, mut filled) = (text.as_bytes(), Vec::new());
    loop {
        rest = match rest {
            [b'{', b'}', rest @ ..] => {
                filled.extend(value.as_bytes());
                rest
            }
            [b'{', b'#', b'}', rest @ ..] => {
                filled.extend(number.to_string().bytes());
                rest
            }
            [byte, rest @ ..] => {
                filled.push(*byte);
                rest
            }
            [] => return OsString::from_vec(filled),
        }
    }
}

/// What each node is told once about a farm whose tasks are single processes.
#[derive(Debug, Serialize, Deserialize)]
pub struct FarmPlan {
    pub template: Arc<Template>,
    pub app: App,
    pub common: Common,
    /// The shell that the user chose for the lines.
    pub shell: Option<OsString>,
    /// The parameters that give an inner prun the farm's size of a rank.
    pub inner_parameters: Variables,
}

/// A try that runs as a single process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskStart {
    pub task: TaskTry,
    pub binding: Binding,
    /// The task's hosts with their slots. The first is the one on which it runs.
    pub hosts: Vec<(Arc<str>, u32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskEnd {
    Exited(Exit, Usage),
    OutOfMemory(Usage),
    NotStarted(Problem),
    /// The task's parent process died, for this reason.
    Lost(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_once() {
        assert_eq!(fill("a{}b{#}{x}{{}}{".as_ref(), 7, "{#} {}".as_ref()), "a{#} {}b7{x}{{#} {}}{");
        assert!(Template::has_placeholder("run{#}".as_ref()));
        assert!(!Template::has_placeholder("${HOME}".as_ref()));
    }

    #[test]
    fn the_text_of_a_task_is_quoted_for_a_shell() {
        let commands = vec![vec!["./app".into(), "in.{}".into()], vec!["./other".into()]];
        let template = Template { commands, ..Template::default() };
        assert_eq!(template.text(1, "a b".as_ref()), "./app 'in.a b' : ./other");
    }
}
