//! The doctor's findings, printed as they come.

use std::io::{self, Write};

use tower::BoxError;

use crate::cli::terminal::printable;

pub(super) enum Finding {
    Sound(String),
    Skipped(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{}; {fix}", printable(.symptom))]
pub(super) struct Fault {
    symptom: String,
    fix: String,
}

impl Fault {
    pub(super) fn new(symptom: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { symptom: symptom.into(), fix: fix.into() }
    }
}

#[derive(Default)]
pub(super) struct Report {
    failed: Vec<&'static str>,
}

impl Report {
    pub(super) fn add(&mut self, check: &'static str, result: Result<Finding, Fault>) {
        match result {
            Ok(Finding::Sound(text)) => print("ok", check, &text),
            Ok(Finding::Skipped(text)) => print("skip", check, &text),
            Err(Fault { symptom, fix }) => {
                print("FAIL", check, &symptom);
                print("", "", &format!("fix: {fix}"));
                self.failed.push(check);
            }
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub(super) fn finish(self) -> Result<(), BoxError> {
        if self.has_failed() { Err(format!("failed checks: {}", self.failed.join(", ")).into()) } else { Ok(()) }
    }
}

/// `text` may quote a server, which must not get to steer the terminal.
fn print(verdict: &str, check: &str, text: &str) {
    // The exit status must tell, even if nobody reads this.
    let _ = writeln!(io::stdout(), "{verdict:<5} {check:<11} {}", printable(text));
}
