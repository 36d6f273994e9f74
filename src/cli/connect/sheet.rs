//! What `connect` prints: notes as `#` comments, and blocks that can each be pasted whole.

use std::fmt;

use serde_json::Value;

#[derive(Default)]
pub(super) struct Sheet {
    lines: Vec<String>,
}

impl Sheet {
    pub(super) fn note(&mut self, text: &str) {
        self.lines.push(format!("# {}", text.replace(char::is_control, " ")));
    }

    /// Starts a block, with a heading that says what it is written in and where it goes.
    pub(super) fn block(&mut self, language: &str, place: &str) {
        self.lines.push(format!("\n## {language}: {place}"));
    }

    /// Every value in `code` must have passed through [`shell`] or [`literal`].
    pub(super) fn code(&mut self, code: impl Into<String>) {
        self.lines.push(code.into());
    }
}

impl fmt::Display for Sheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

/// One word of a POSIX shell.
pub(super) fn shell(text: impl fmt::Display) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}

/// A string that reads the same in JSON, YAML and Python.
pub(super) fn literal(text: impl fmt::Display) -> String {
    Value::from(text.to_string()).to_string()
}
