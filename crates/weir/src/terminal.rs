//! Terminal output. Styles are written only to a terminal, and never if `NO_COLOR` is set.
//!
//! Invariant: every control character that is not part of a [`Style`] is written as a visible escape, so callers pass
//! untrusted text as it is. Only data on a redirected standard output is exempt.

use std::{
    fmt,
    io::{self, BufWriter, IsTerminal, StdoutLock, Write},
    sync::{LazyLock, OnceLock},
};

use anstyle::AnsiColor;
use serde::Serialize;
use weir_spec::escape_control_characters;

/// Delimits Weir's own escape sequences in a line. It is random and never written, so no other text can contain it.
static STYLE_DELIMITER: LazyLock<String> = LazyLock::new(weir_server::wire::generate_random_token);

/// `{style}` starts the style, and `{style:#}` resets it. The result must be written with this module's functions.
#[derive(Clone, Copy)]
pub(crate) struct Style(anstyle::Style);

impl fmt::Display for Style {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&STYLE_DELIMITER)?;
        fmt::Display::fmt(&self.0, formatter)?;
        formatter.write_str(&STYLE_DELIMITER)
    }
}

pub(crate) const BOLD: Style = Style(anstyle::Style::new().bold());
pub(crate) const DIM: Style = Style(anstyle::Style::new().dimmed());
pub(crate) const RED: Style = Style(AnsiColor::Red.on_default().bold());
pub(crate) const GREEN: Style = Style(AnsiColor::Green.on_default().bold());
pub(crate) const YELLOW: Style = Style(AnsiColor::Yellow.on_default().bold());
pub(crate) const CYAN: Style = Style(AnsiColor::Cyan.on_default().bold());

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OutputFormat {
    #[default]
    Text,
    Json,
}

/// Writes a line, which may contain styles, to standard error.
macro_rules! errln {
    ($($argument:tt)*) => {
        $crate::terminal::write_line(std::io::stderr(), format!($($argument)*))
    };
}

/// Writes a line, which may contain styles, to standard output.
macro_rules! outln {
    ($($argument:tt)*) => {
        $crate::terminal::write_stdout_line(format!($($argument)*))
    };
}

pub(crate) use {errln, outln};

/// Writes `line` and a newline in a single call. Ignores errors, such as the broken pipe that `head` causes.
pub(crate) fn write_line(mut stream: impl anstream::stream::RawStream, mut line: String) {
    line.push('\n');
    let line = render_for_stream(&stream, &line);
    let _ = stream.write_all(line.as_bytes());
}

static FIRST_STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Writes `line` and a newline to standard output. [`check_stdout_lines`] reports a failure.
pub(crate) fn write_stdout_line(line: String) {
    if let Err(error) = write_stdout_text(&(line + "\n")) {
        let _ = FIRST_STDOUT_ERROR.set(error);
    }
}

/// Fails if [`write_stdout_line`] lost any output, so that a truncated file never has exit code 0.
pub(crate) fn check_stdout_lines() -> io::Result<()> {
    FIRST_STDOUT_ERROR.get().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
}

/// Escapes the control characters in `text`, and keeps its styles only if `stream` supports them.
pub(crate) fn render_for_stream(stream: &impl anstream::stream::RawStream, text: &str) -> String {
    render_text(text, anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never)
}

/// Returns the number of characters that are displayed for `text`, which may contain styles.
pub(crate) fn count_displayed_characters(text: &str) -> usize {
    render_text(text, false).chars().count()
}

fn render_text(text: &str, keeps_styles: bool) -> String {
    let render_segment = |(index, segment)| match (index % 2, keeps_styles) {
        (0, _) => escape_control_characters(segment),
        (_, true) => segment.into(),
        (_, false) => anstream::adapter::strip_str(segment).to_string().into(),
    };
    text.split(&**STYLE_DELIMITER).enumerate().map(render_segment).collect()
}

/// Writes `diagnostic`, which escapes its own text, to standard error.
pub(crate) fn print_diagnostic(diagnostic: &weir_compiler::Diagnostic) {
    errln!("{0}{1}{0}\n", *STYLE_DELIMITER, diagnostic.render());
}

/// Writes `data` to standard output, unmodified unless that is a terminal. Returns every error except a broken pipe.
pub(crate) fn write_stdout(data: &str) -> io::Result<()> {
    if io::stdout().is_terminal() { write_raw_stdout(&escape_control_characters(data)) } else { write_raw_stdout(data) }
}

/// Like [`write_stdout`], for `text` that a user reads, which is escaped even in a pipe.
pub(crate) fn write_stdout_text(text: &str) -> io::Result<()> {
    write_raw_stdout(&render_for_stream(&io::stdout(), text))
}

fn write_raw_stdout(text: &str) -> io::Result<()> {
    stream_to_stdout(|stdout| stdout.write_all(text.as_bytes()))
}

fn stream_to_stdout(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| io::Error::new(error.kind(), format!("standard output: {error}"))),
    }
}

/// Escapes the control characters of each write, which must be entire UTF-8 sequences, as those of `serde_json` are.
struct EscapingWriter<W>(W);

impl<W: Write> Write for EscapingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(escape_control_characters(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints a JSON array without holding more than one item in memory.
#[derive(Default)]
pub(crate) struct JsonArrayPrinter {
    has_items: bool,
}

impl JsonArrayPrinter {
    pub(crate) fn print_item(&mut self, item: &impl Serialize) -> io::Result<()> {
        let separator = if std::mem::replace(&mut self.has_items, true) { ",\n" } else { "[" };
        stream_to_stdout(|stdout| {
            stdout.write_all(separator.as_bytes())?;
            write_indented_json(stdout, item)
        })
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        write_stdout(if self.has_items { "]\n" } else { "[]\n" })
    }
}

fn write_indented_json(stdout: impl Write, value: &impl Serialize) -> io::Result<()> {
    if io::stdout().is_terminal() {
        Ok(serde_json::to_writer_pretty(EscapingWriter(stdout), value)?)
    } else {
        Ok(serde_json::to_writer_pretty(stdout, value)?)
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    stream_to_stdout(|stdout| {
        write_indented_json(&mut *stdout, value)?;
        writeln!(stdout)
    })
}

pub(crate) fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn indent_continuation_lines(text: &str, indent_width: usize) -> String {
    text.trim_end().replace('\n', &format!("\n{:indent_width$}", ""))
}
