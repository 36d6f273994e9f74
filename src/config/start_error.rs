//! Why the proxy cannot start.

use std::fmt::Display;

/// One message that names the cause, and the setting, file or address that it concerns.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct StartError {
    place: String,
    cause: String,
}

impl StartError {
    /// `place` is the setting, file or address.
    pub fn new(place: impl Display, cause: impl Display) -> Self {
        Self { place: place.to_string(), cause: cause.to_string() }
    }
}
