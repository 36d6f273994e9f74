//! Makes text that others chose, such as a VM's tags or a server's error, safe to print.

/// What would steer a terminal is escaped as in JSON.
pub(super) fn printable(text: &str) -> String {
    let reorders =
        |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let show = |c: char| if c.is_control() || reorders(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(show).collect()
}
