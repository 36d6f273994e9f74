//! Reads the files that people edit.

use std::path::Path;

use crate::StartError;

/// The file's text, less any byte order mark.
pub(crate) fn read(path: &Path) -> Result<String, StartError> {
    let bytes = std::fs::read(path).map_err(|error| StartError::new(path.display(), error))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(StartError::new(path.display(), "is not UTF-8 text")),
    }
}
