//! Finding the task lines that need no shell.
//!
//! Starting bash takes longer than many short programs do. A line that is only a program and plain
//! arguments can be started directly. The program then misses only the variables that bash keeps
//! about itself: `_`, `SHLVL`, `PWD` and `OLDPWD` stay as they were inherited.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use mca::Environment;

/// Bash's builtins and keywords that are made of plain characters, in sorted order.
#[rustfmt::skip]
const RESERVED: &[&str] = &[
    ".", ":", "alias", "bg", "bind", "break", "builtin", "caller", "case", "cd", "command",
    "compgen", "complete", "compopt", "continue", "coproc", "declare", "dirs", "disown", "do",
    "done", "echo", "elif", "else", "enable", "esac", "eval", "exec", "exit", "export", "false",
    "fc", "fg", "fi", "for", "function", "getopts", "hash", "help", "history", "if", "in", "jobs",
    "kill", "let", "local", "logout", "mapfile", "popd", "printf", "pushd", "pwd", "read",
    "readarray", "readonly", "return", "select", "set", "shift", "shopt", "source", "suspend",
    "test", "then", "time", "times", "trap", "true", "type", "typeset", "ulimit", "umask",
    "unalias", "unset", "until", "wait", "while",
];

/// With one of these variables, bash runs other code first, or finds or runs commands differently.
const SETTINGS: [&str; 6] =
    ["BASH_ENV", "BASHOPTS", "BASH_COMPAT", "EXECIGNORE", "POSIXLY_CORRECT", "SHELLOPTS"];

/// The words of `line`, if running them without bash cannot change the result. If they cannot be
/// started, the caller must give the line to bash: it may be a script with no `#!`, and bash has
/// its own messages for the other cases.
pub fn direct_command(line: &OsStr, environment: &Environment) -> Option<Vec<OsString>> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" \t-_./,:=+@%".contains(byte);
    let line = line.to_str().filter(|_| line.as_bytes().iter().all(is_plain))?;
    let mut words = line.split_ascii_whitespace();
    let program = words.next()?;
    // With arguments, the programs `true` and `false` differ from the builtins: they know `--help`.
    let is_like_program = matches!(program, "true" | "false") && words.next().is_none();
    let is_reserved = RESERVED.binary_search(&program).is_ok() && !is_like_program;
    let is_job_or_assignment = program.starts_with('%') || program.contains('=');
    let has = |name: &str| environment.contains_key(OsStr::new(name));
    // Red Hat's bash 4 ends the names of exported functions with `()`.
    let is_function = ["%%", "()"].iter().any(|end| has(&["BASH_FUNC_", program, end].concat()));
    // Bash has its own default for PATH, and it expands a tilde there.
    let path = environment.get(OsStr::new("PATH"))?;
    let needs_bash = is_reserved
        || is_job_or_assignment
        || is_function
        || SETTINGS.into_iter().any(has)
        || path.is_empty()
        || path.as_bytes().contains(&b'~');
    (!needs_bash).then(|| line.split_ascii_whitespace().map(OsString::from).collect())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn environment(more: &[(&str, &str)]) -> Environment {
        let all = [("PATH", "/usr/bin:/bin")].iter().chain(more);
        all.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn direct(line: &str) -> Option<Vec<OsString>> {
        direct_command(line.as_ref(), &environment(&[]))
    }

    /// The status and the output.
    fn run(words: &[impl AsRef<OsStr>], environment: &Environment) -> (Option<i32>, String) {
        let mut command = Command::new(&words[0]);
        let output = command.args(&words[1..]).env_clear().envs(environment).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    }

    fn bash(line: &str, environment: &Environment) -> (Option<i32>, String) {
        run(&["/bin/bash", "--norc", "-c", "--", line], environment)
    }

    #[test]
    fn every_line_that_is_run_directly_gives_what_bash_gives() {
        let shapes = (0..=255).map(char::from).flat_map(|it| {
            [format!("/usr/bin/printf %s, {it} {it}a a{it} a{it}b a={it}"), format!("{it}true")]
        });
        let others = ["true", "false", " \texpr  1 +\t2 ", "basename -- /a/b.c .c", "seq -s, 3"];
        assert!(others.iter().all(|line| direct(line).is_some()));
        let plain = environment(&[]);
        for line in shapes.chain(others.map(String::from)) {
            let Some(words) = direct(&line) else { continue };
            let expected = bash(&line, &plain);
            // A program that does not exist goes to bash in the end.
            if expected.0 != Some(127) {
                assert_eq!(run(&words, &plain), expected, "{line:?}");
            }
        }
    }

    #[test]
    fn builtins_and_keywords_go_to_bash() {
        assert!(RESERVED.is_sorted());
        let (_, names) = bash("compgen -b; compgen -k", &environment(&[]));
        assert!(names.lines().any(|name| name == "cd") && names.lines().any(|name| name == "time"));
        for name in names.lines() {
            assert_eq!(direct(&format!("{name} --help")), None);
            assert_eq!(direct(name).is_some(), matches!(name, "true" | "false"), "{name}");
        }
    }

    #[test]
    fn the_syntax_of_a_shell_goes_to_bash() {
        #[rustfmt::skip]
        let lines = [
            "", " ", "A=1 ls", "A+=1 ls", "%1", "ls # all", "ls a=~", "ls {a,b}", "ls [ab]", "ls *",
            "ls 'a'", "ls $A", "ls >a", "ls\nls", "ls\r", "ls\u{a0}a", "ls\0",
        ];
        for line in lines {
            assert_eq!(direct(line), None, "{line:?}");
        }
    }

    #[test]
    fn variables_that_change_what_bash_does_are_noticed() {
        let line = "basename a";
        for variable in [
            ("BASH_FUNC_basename%%", "() { echo b; }"),
            ("BASH_ENV", "$(kill $$)"),
            ("SHELLOPTS", "noexec"),
            ("PATH", ""),
        ] {
            let changed = environment(&[variable]);
            assert_ne!(bash(line, &changed), bash(line, &environment(&[])), "{variable:?}");
            assert_eq!(direct_command(line.as_ref(), &changed), None);
        }
        assert_eq!(direct_command(line.as_ref(), &environment(&[("PATH", "~/bin:/bin")])), None);
        assert_eq!(direct_command(line.as_ref(), &Environment::new()), None);
        let unrelated = environment(&[("BASH_FUNC_module%%", "() { :; }")]);
        assert!(direct_command(line.as_ref(), &unrelated).is_some());
    }
}
