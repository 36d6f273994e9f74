//! Tables and JSON for a terminal, in which text that others chose, such as a VM's tags, is safe to print.

use comfy_table::{CellAlignment, Table, presets};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
}

/// What would steer a terminal is escaped as in JSON.
pub(super) fn printable(text: &str) -> String {
    let reorders =
        |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let show = |c: char| if c.is_control() || reorders(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(show).collect()
}

pub(super) fn json(value: &Value) -> String {
    // JSON itself escapes only the controls below a space.
    format!("{value:#}").split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// The last `numbers` columns are aligned to the right.
pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, numbers: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for (position, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if position + numbers >= N {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
