//! Decides which tasks `--resume` skips.
//!
//! Each success in the log lets one task with the same text and value be skipped. Equal lines may do
//! different work through `$PRUN_TASK`, so the task that also has the same number comes first. Another
//! task may use the success only after the task with that number has been read, and has not used it.

use std::collections::VecDeque;
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use protocol::Template;
use ring::digest::{Context, SHA256};

use crate::head::Task;

/// The tries that succeeded in earlier runs, sorted by hash and then by task number.
#[derive(Debug, Default)]
pub struct Succeeded(Vec<Success>);

#[derive(Debug)]
pub(super) struct Success {
    hash: u128,
    number: u64,
    is_used: bool,
    /// Only for the first success of each hash: this many, counted from it, are known to be used.
    /// The search for an unused one goes on from there, which keeps equal lines from taking quadratic time.
    known_used: u32,
}

impl Success {
    /// The `value` is empty for a line.
    pub fn new(number: u64, text: &[u8], value: &[u8]) -> Self {
        Self { hash: hash(text, value), number, is_used: false, known_used: 0 }
    }
}

fn hash(text: &[u8], value: &[u8]) -> u128 {
    let mut context = Context::new(&SHA256);
    for part in [&text.len().to_le_bytes(), text, value] {
        context.update(part);
    }
    u128::from_le_bytes(*context.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

impl Succeeded {
    pub(super) fn new(mut successes: Vec<Success>) -> Self {
        successes.sort_unstable_by_key(|it| (it.hash, it.number));
        successes.dedup_by_key(|it| (it.hash, it.number));
        successes.shrink_to_fit();
        Self(successes)
    }

    /// The unused success with the lowest number, among those with the hash of the one at `first`.
    fn unused(&mut self, first: usize) -> Option<&mut Success> {
        let hash = self.0[first].hash;
        let start = first + self.0[first].known_used as usize;
        let used = self.0[start..].iter().take_while(|it| it.hash == hash && it.is_used).count();
        self.0[first].known_used += used as u32;
        self.0.get_mut(start + used).filter(|it| it.hash == hash)
    }
}

/// Takes all tasks in order, and gives back those that must run, in the same order.
pub(super) struct Filter {
    succeeded: Succeeded,
    template: Arc<Template>,
    /// The tasks that have no success with their own number. Each comes with the index of the first
    /// success that has its hash.
    unmatched: VecDeque<(Task, Option<usize>)>,
    /// No task with a number up to this one is still to come.
    read_up_to: u64,
    skipped: u64,
}

impl Filter {
    pub fn new(succeeded: Succeeded, template: Arc<Template>) -> Self {
        Self { succeeded, template, unmatched: VecDeque::new(), read_up_to: 0, skipped: 0 }
    }

    pub fn push(&mut self, task: Task) {
        self.read_up_to = task.number;
        let successes = &mut self.succeeded.0;
        if successes.is_empty() {
            return self.unmatched.push_back((task, None));
        }
        let value = if self.template.is_for_lines() { &[] } else { task.value.as_bytes() };
        let hash = hash(self.template.text(task.number, &task.value).as_bytes(), value);
        match successes.binary_search_by_key(&(hash, task.number), |it| (it.hash, it.number)) {
            Ok(index) => {
                successes[index].is_used = true;
                self.skipped += 1;
            }
            Err(_) => {
                let first = successes.partition_point(|it| it.hash < hash);
                let is_known = successes.get(first).is_some_and(|it| it.hash == hash);
                self.unmatched.push_back((task, is_known.then_some(first)));
            }
        }
    }

    /// Tells the filter that no more tasks will come.
    pub fn finish(&mut self) {
        self.read_up_to = u64::MAX;
    }

    /// The next task that must run. `None` means that more tasks must be pushed first.
    pub fn pop(&mut self) -> Option<Task> {
        loop {
            let &(_, first) = self.unmatched.front()?;
            match first.and_then(|it| self.succeeded.unused(it)) {
                None => return self.unmatched.pop_front().map(|(task, _)| task),
                Some(success) if success.number > self.read_up_to => return None,
                Some(success) => {
                    success.is_used = true;
                    self.unmatched.pop_front();
                    self.skipped += 1;
                }
            }
        }
    }

    /// How many tasks have been skipped since the last call.
    pub fn take_skipped(&mut self) -> u64 {
        mem::take(&mut self.skipped)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeSet;
    use std::ffi::OsStr;
    use std::iter;

    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    /// The numbers of the tasks that run, when a file has these values.
    pub fn resume(
        succeeded: Succeeded,
        template: Template,
        values: &[impl AsRef<[u8]>],
    ) -> Vec<u64> {
        let (mut filter, mut run) = (Filter::new(succeeded, template.into()), Vec::new());
        for (number, value) in (1..).zip(values) {
            filter.push(Task {
                number,
                line: None,
                value: OsStr::from_bytes(value.as_ref()).into(),
            });
            run.extend(iter::from_fn(|| filter.pop()).map(|it| it.number));
        }
        filter.finish();
        run.extend(iter::from_fn(|| filter.pop()).map(|it| it.number));
        assert_eq!(filter.take_skipped() as usize + run.len(), values.len());
        run
    }

    fn logged<T: AsRef<[u8]>>(log: impl IntoIterator<Item = (u64, T)>) -> Succeeded {
        let successes = log.into_iter().map(|(it, text)| Success::new(it, text.as_ref(), b""));
        Succeeded::new(successes.collect())
    }

    #[test]
    fn equal_lines_resume_by_their_numbers() {
        let succeeded = logged([(4, "a"), (1, "a"), (2, "a"), (2, "a")]);
        assert_eq!(resume(succeeded, Template::default(), &["a"; 10]), [3, 5, 6, 7, 8, 9, 10]);
    }

    #[test]
    fn an_edited_file_resumes_by_text() {
        let succeeded = logged([(1, "a"), (2, "b"), (9, "c")]);
        assert_eq!(
            resume(succeeded, Template::default(), &["new", "c", "b2", "a", "a"]),
            [1, 3, 5]
        );
    }

    #[test]
    fn it_reads_ahead_only_as_far_as_it_must() {
        let mut filter = Filter::new(logged([(3, "a")]), Arc::default());
        let mut push = |number, value: &str| {
            filter.push(Task { number, line: None, value: value.into() });
            Vec::from_iter(iter::from_fn(|| filter.pop()).map(|it| it.number))
        };
        assert!(push(1, "a").is_empty() && push(2, "b").is_empty());
        assert_eq!(push(3, "a"), [1, 2]);
        assert_eq!(push(4, "a"), [4]);
    }

    /// At this size, quadratic time would be many minutes.
    #[test]
    fn many_equal_lines_and_a_reversed_file_resume() {
        const COUNT: u64 = 100_000;
        assert_eq!(size_of::<Success>(), 32);
        let all_but_the_first = logged((2..=COUNT).map(|it| (it, "a")));
        assert_eq!(resume(all_but_the_first, Template::default(), &vec!["a"; COUNT as usize]), [1]);
        let moved = logged((2..=COUNT).map(|it| (COUNT + it, "a")));
        assert_eq!(resume(moved, Template::default(), &vec!["a"; COUNT as usize]), [COUNT]);
        let reversed = Vec::from_iter((1..=COUNT).rev().map(|it| it.to_string()));
        let succeeded = logged((2..=COUNT).map(|it| (it, it.to_string())));
        assert_eq!(resume(succeeded, Template::default(), &reversed), [COUNT]);
    }

    /// The same rule with the whole file at hand: exact matches first, then equal text in order.
    fn expected(mut log: BTreeSet<(u64, String)>, file: &[String]) -> Vec<u64> {
        let mut tasks = Vec::from_iter((1..).zip(file.iter().cloned()));
        tasks.retain(|task| !log.remove(task));
        tasks.retain(|task| {
            let equal = log.iter().find(|it| it.1 == task.1).cloned();
            !equal.is_some_and(|it| log.remove(&it))
        });
        tasks.into_iter().map(|it| it.0).collect()
    }

    proptest! {
        #[test]
        fn any_file_resumes_from_any_log_and_is_then_complete(
            log in btree_set((1..30_u64, 0..4_u8), 0..30),
            file in vec(0..5_u8, 0..25),
        ) {
            let mut log = BTreeSet::from_iter(log.iter().map(|it| (it.0, it.1.to_string())));
            let file = Vec::from_iter(file.iter().map(u8::to_string));
            let run = resume(logged(log.clone()), Template::default(), &file);
            prop_assert_eq!(&run, &expected(log.clone(), &file));
            log.extend(run.iter().map(|&it| (it, file[it as usize - 1].clone())));
            prop_assert!(resume(logged(log), Template::default(), &file).is_empty());
        }
    }
}
