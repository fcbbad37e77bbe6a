//! Markdown tables and code spans.

/// Panics if the last cell of a row, which is its description, is empty.
pub(super) fn render_table<const N: usize>(headers: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = format!("| {} |\n|{}\n", headers.join(" | "), "---|".repeat(N));
    for row in rows {
        let cells = row.map(|cell| cell.trim().trim_end_matches('.').replace('\n', " ").replace('|', r"\|"));
        assert!(!cells[N - 1].is_empty(), "{} has no description", cells[0]);
        table.push_str(&format!("| {} |\n", cells.join(" | ")));
    }
    table
}

/// Formats `names` as comma-separated code spans.
pub(super) fn format_code(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

#[test]
#[should_panic(expected = "`queue` has no description")]
fn row_without_description_is_rejected() {
    render_table(["Key", "Meaning"], [[format_code(["queue"]), String::new()]]);
}
