//! Prints untrusted text from packages and registries.

use std::{fmt::Write, io};

use crate::terminal::{self, YELLOW, errln};

/// A column is padded to the width of its widest cell, up to this limit.
const MAX_COLUMN_WIDTH: usize = 40;

pub(super) fn print_warning(message: &str) {
    errln!("{YELLOW}warning{YELLOW:#}: {message}");
}

/// Prints each row on one line, replacing newlines and tabs in its cells with spaces.
pub(super) fn print_table<const N: usize>(rows: &[[&str; N]]) -> io::Result<()> {
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            let _ = write!(
                text,
                "{:1$}  ",
                weir_spec::escape_control_characters(cell).replace(['\n', '\t'], " "),
                width.min(MAX_COLUMN_WIDTH)
            );
        }
        text.truncate(text.trim_end().len());
        text.push('\n');
    }
    terminal::write_stdout(&text)
}
