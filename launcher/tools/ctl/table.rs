//! Tables with aligned columns.

use crate::ui::message::Escaped;

/// A column whose title starts with `>` is aligned to the right. The cells are escaped.
pub fn table<const N: usize>(
    columns: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let titles = columns.map(|it| it.trim_start_matches('>').to_owned());
    let rows = Vec::from_iter(
        [titles].into_iter().chain(rows.map(|row| row.map(|cell| Escaped(&cell).to_string()))),
    );
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let cell = |row: &[String; N], column: usize| match (&row[column], widths[column]) {
        (text, width) if columns[column].starts_with('>') => format!("  {text:>width$}"),
        (text, width) => format!("  {text:width$}"),
    };
    rows.iter()
        .map(|row| String::from_iter((0..N).map(|column| cell(row, column))).trim_end().to_owned())
        .collect()
}
