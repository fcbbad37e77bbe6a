//! Parses the `#!` line of a `shell` script, so that the compiler and the tool agree on its interpreter.

#[derive(Debug, PartialEq, Eq)]
pub struct Shebang {
    /// The program and its arguments. It is never empty.
    pub argv: Vec<String>,
    pub kind: InterpreterKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterpreterKind {
    /// A shell that may lack `pipefail` and bash's syntax.
    PosixShell,
    /// A shell that has `pipefail`.
    ExtendedShell,
    Other,
}

impl InterpreterKind {
    /// Classifies `program`, which is a name or a path.
    pub fn from_program(program: &str) -> Self {
        match program.rsplit('/').next() {
            Some("sh" | "dash" | "ash") => Self::PosixShell,
            Some("bash" | "zsh" | "ksh") => Self::ExtendedShell,
            _ => Self::Other,
        }
    }
}

impl Shebang {
    /// Returns `None` unless the first line of `script` that is not blank is `#!` and a program.
    pub fn parse(script: &str) -> Option<Self> {
        let line = script.trim_start().strip_prefix("#!")?.lines().next()?;
        // An unbalanced quote becomes part of the program's name, so that the step fails.
        let mut argv = shlex::split(line).unwrap_or_else(|| vec![line.into()]);
        let is_env = argv.first()?.rsplit('/').next() == Some("env");
        // `-S` only makes `env` split the line.
        if is_env && argv.get(1).is_some_and(|word| word.starts_with("-S")) {
            argv[1].drain(.."-S".len());
            argv.retain(|word| !word.is_empty());
        }
        let program_index = if is_env { find_env_program(&argv).unwrap_or(0) } else { 0 };
        let kind = InterpreterKind::from_program(&argv[program_index]);
        // A sandbox allows the program that Weir resolves, so a redundant `env` is removed.
        if program_index == 1 {
            argv.remove(0);
        }
        // The tool appends options, which a shell would take for operands after `-` or `--`.
        if kind != InterpreterKind::Other {
            argv.pop_if(|word| matches!(&**word, "-" | "--"));
        }
        Some(Self { argv, kind })
    }
}

/// Returns the index in `argv`, which starts with `env`, of the program that `env` executes.
fn find_env_program(argv: &[String]) -> Option<usize> {
    (1..argv.len()).find(|&index| {
        let is_option_value = matches!(&*argv[index - 1], "-u" | "--unset" | "-C" | "--chdir" | "-P");
        !is_option_value && !argv[index].starts_with('-') && !argv[index].contains('=')
    })
}

#[cfg(test)]
mod tests {
    use super::{InterpreterKind::*, *};

    #[test]
    fn a_shebang_is_split_into_a_program_and_arguments() {
        let cases = [
            ("#!/bin/bash -eu\ntrue", Some(("/bin/bash -eu", ExtendedShell))),
            ("\n  #! /usr/bin/env bash\r\ntrue", Some(("bash", ExtendedShell))),
            ("#!/usr/bin/env -S python3 -u", Some(("python3 -u", Other))),
            ("#!/usr/bin/env A=1 bash", Some(("/usr/bin/env A=1 bash", ExtendedShell))),
            ("#!/usr/bin/env -S -u A B='c d' bash", Some(("/usr/bin/env -u A B=c d bash", ExtendedShell))),
            ("#!/usr/bin/env -Sbash -u", Some(("bash -u", ExtendedShell))),
            ("#!/usr/bin/env", Some(("/usr/bin/env", Other))),
            ("#!/bin/sh -", Some(("/bin/sh", PosixShell))),
            ("#!\ntrue", None),
            ("true\n#!/bin/bash", None),
        ];
        for (script, expected) in cases {
            let parsed = Shebang::parse(script).map(|shebang| (shebang.argv.join(" "), shebang.kind));
            assert_eq!(parsed, expected.map(|(argv, kind)| (argv.to_owned(), kind)), "{script}");
        }
    }
}
