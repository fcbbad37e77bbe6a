//! Finds the command-line arguments that an interpreter would execute as code.

use weir_spec::expr::{BinaryOperator, Expr, ExprKind};

use crate::ast::is_error_expr;

/// An argument expression, and whether it is exactly one argument that is present unconditionally.
type CommandArgument = (Expr, bool);

/// A subset of a program's options: the letters of the short options, and the full names of the long options.
#[derive(Clone, Copy)]
struct OptionSet(&'static str, &'static [&'static str]);

/// The position on the command line at which a program accepts code.
#[derive(Clone, Copy)]
enum CodePosition {
    /// After one of these options, unless a preceding operand names a script.
    AfterLeadingOption(OptionSet),
    /// After one of these options, which may also follow the operands.
    AfterAnyOption(OptionSet),
    /// The first operand, unless `-f` names a file.
    FirstOperand,
    /// Every argument after the first operand.
    AfterHost,
}

/// Returns the position at which `program` accepts code, and the options that consume the next argument as a value.
fn lookup_interpreter(program: &str) -> Option<(CodePosition, OptionSet)> {
    use CodePosition::*;
    let name = program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    Some(match name {
        "sh" | "bash" | "dash" | "zsh" | "ksh" | "ash" | "fish" | "csh" | "tcsh" => {
            (AfterLeadingOption(OptionSet("c", &["--command"])), OptionSet("oO", &["--init-file", "--rcfile"]))
        }
        "su" | "runuser" | "psql" => (AfterAnyOption(OptionSet("c", &["--command"])), OptionSet("", &[])),
        "mysql" | "mariadb" => (AfterAnyOption(OptionSet("e", &["--execute"])), OptionSet("", &[])),
        "python" | "pypy" => (AfterLeadingOption(OptionSet("c", &[])), OptionSet("WX", &[])),
        "node" | "nodejs" | "bun" | "tsx" | "deno" => (
            AfterLeadingOption(OptionSet("ep", &["--eval", "--print", "eval"])),
            OptionSet("rC", &["--import", "--input-type", "--loader", "--require"]),
        ),
        "perl" => (AfterLeadingOption(OptionSet("eE", &[])), OptionSet("I", &[])),
        "ruby" => (AfterLeadingOption(OptionSet("e", &[])), OptionSet("CIr", &[])),
        "lua" | "luajit" | "osascript" => (AfterLeadingOption(OptionSet("e", &[])), OptionSet("l", &[])),
        "Rscript" | "julia" => (AfterLeadingOption(OptionSet("eE", &["--eval", "--print"])), OptionSet("Lpt", &[])),
        "php" => (AfterLeadingOption(OptionSet("r", &[])), OptionSet("cd", &[])),
        "pwsh" | "powershell" => (AfterAnyOption(OptionSet("", &["-c", "-Command", "-command"])), OptionSet("", &[])),
        "awk" | "gawk" | "mawk" => (FirstOperand, OptionSet("vF", &[])),
        "ssh" => (AfterHost, OptionSet("bcDEeFIiJLlmOopRSWw", &[])),
        _ => return None,
    })
}

impl OptionSet {
    /// Returns whether an argument that starts with `prefix` sets an option in the set, possibly combined with other
    /// short options or with an attached value.
    fn matches_argument(self, prefix: &str) -> bool {
        let mut letters = extract_short_options(prefix).chars().take_while(char::is_ascii_alphabetic);
        self.1.contains(&prefix.split('=').next().unwrap_or(prefix)) || letters.any(|letter| self.0.contains(letter))
    }

    /// Returns whether `argument` ends with an option in the set, whose value is then the next argument.
    fn consumes_next_argument(self, argument: &str) -> bool {
        let letters = extract_short_options(argument);
        let first = letters.find(|letter| self.0.contains(letter));
        self.1.contains(&argument) || first.is_some_and(|index| index + 1 == letters.len())
    }
}

fn extract_short_options(argument: &str) -> &str {
    argument.strip_prefix('-').filter(|letters| !letters.starts_with('-')).unwrap_or_default()
}

/// Returns the string literal at the start of `argument`, or an empty string.
fn extract_literal_prefix(argument: &Expr) -> &str {
    match &argument.kind {
        ExprKind::Interpolation(parts) => extract_literal_prefix(&parts[0]),
        ExprKind::Binary(BinaryOperator::Add, left, _) => extract_literal_prefix(left),
        _ => argument.as_str().unwrap_or_default(),
    }
}

/// Returns the non-literal `arguments` that would be executed as code.
pub(super) fn find_code_arguments(arguments: &[CommandArgument]) -> Vec<&Expr> {
    let mut code_arguments = Vec::new();
    // With wrappers such as `env`, `sudo` and `docker exec`, an interpreter can appear at any index.
    for (index, (argument, _)) in arguments.iter().enumerate() {
        if let Some((code_position, value_options)) = argument.as_str().and_then(lookup_interpreter) {
            collect_code_arguments(code_position, value_options, &arguments[index + 1..], &mut code_arguments);
        }
    }
    code_arguments.retain(|argument| argument.as_literal().is_none() && !is_error_expr(argument));
    code_arguments
}

fn collect_code_arguments<'a>(
    code_position: CodePosition,
    value_options: OptionSet,
    arguments: &'a [CommandArgument],
    code_arguments: &mut Vec<&'a Expr>,
) {
    let code_options = if let CodePosition::AfterLeadingOption(code_options)
    | CodePosition::AfterAnyOption(code_options) = code_position
    {
        Some(code_options)
    } else {
        None
    };
    // Perl, Ruby and others concatenate the code of multiple `-e` options.
    let is_more_code = |argument: &Expr| {
        code_options.is_some_and(|code_options| code_options.0.contains('e')) && argument.as_str() == Some("-e")
    };
    let mut is_operand_code = matches!(code_position, CodePosition::FirstOperand);
    let mut remaining = arguments.iter().peekable();
    while let Some((argument, is_unconditional)) = remaining.next() {
        let prefix = extract_literal_prefix(argument);
        // Where code is expected, a computed argument is code even if it starts with `-`.
        let is_option =
            prefix.starts_with('-') && (argument.as_str().is_some() || !is_operand_code || code_options.is_none());
        if code_options.is_some_and(|code_options| code_options.matches_argument(prefix)) {
            is_operand_code = true;
            code_arguments.push(argument);
        } else if is_option {
            is_operand_code &= code_options.is_some() || prefix != "-f";
            if argument.as_str().is_some_and(|option| value_options.consumes_next_argument(option)) {
                remaining.next();
            }
        } else if let CodePosition::AfterHost = code_position {
            code_arguments.extend(remaining.by_ref().map(|(argument, _)| argument));
        } else {
            let was_code = std::mem::take(&mut is_operand_code);
            if was_code {
                code_arguments.push(argument);
                // The other arms of a conditional are alternatives for the same argument.
                while let Some((arm, _)) =
                    remaining.next_if(|(_, is_arm_unconditional)| !is_unconditional && !is_arm_unconditional)
                {
                    code_arguments.push(arm);
                }
            }
            let has_more_code = was_code && remaining.peek().is_some_and(|(next, _)| is_more_code(next));
            if !has_more_code && !matches!(code_position, CodePosition::AfterAnyOption(_)) {
                return;
            }
        }
    }
}
