//! Parses and formats durations. The syntax is a number and one unit, and the parsed value is in milliseconds.

use crate::limits::MAX_KILL_TIMEOUT_MS;

const UNIT_SCALES_MS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

/// 100 years: larger than any practical duration, and small enough that adding it to a timestamp cannot overflow.
const MAX_DURATION_MS: u64 = 36_500 * UNIT_SCALES_MS[0].1;

pub const SYNTAX_HELP: &str = "write a number and a unit, such as `500ms`, `30s`, `5m`, `2h` or `7d`";

pub fn parse_ms(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (_, scale) = UNIT_SCALES_MS.iter().find(|(name, _)| *name == unit)?;
    let milliseconds = (number.parse::<f64>().ok()? * *scale as f64).round();
    (milliseconds <= MAX_DURATION_MS as f64).then_some(milliseconds as u64)
}

/// Parses a script's `kill_timeout`. The error is a message that states the valid values.
pub fn parse_kill_timeout_ms(text: &str) -> Result<u64, String> {
    parse_ms(text).filter(|timeout_ms| *timeout_ms <= MAX_KILL_TIMEOUT_MS).ok_or_else(|| {
        format!("`kill_timeout` must be a duration of at most {}, such as `30s`", format_exact(MAX_KILL_TIMEOUT_MS))
    })
}

/// Returns the shortest string that [`parse_ms`] parses to exactly `milliseconds`.
pub fn format_exact(milliseconds: u64) -> String {
    let (unit, scale) = UNIT_SCALES_MS
        .iter()
        .find(|(_, scale)| milliseconds >= *scale && milliseconds.is_multiple_of(*scale))
        .unwrap_or(&UNIT_SCALES_MS[4]);
    format!("{}{unit}", milliseconds / scale)
}

/// Formats `milliseconds` for display, with rounding.
pub fn format_rounded(milliseconds: u64) -> String {
    match milliseconds {
        0..1_000 => format!("{milliseconds}ms"),
        1_000..60_000 => format!("{:.1}s", milliseconds as f64 / 1e3),
        60_000..3_600_000 => format!("{}m {}s", milliseconds / 60_000, milliseconds % 60_000 / 1_000),
        _ => format!("{}h {}m", milliseconds / 3_600_000, milliseconds % 3_600_000 / 60_000),
    }
}
