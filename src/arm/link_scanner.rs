//! Rewrites the links at the top level of a JSON object while it streams by.
//!
//! Nested values are users' data, so a tag named `nextLink` stays as it is.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;

const LINK_FIELDS: &[&str] = &["nextLink", "odata.nextLink", "@odata.nextLink", "resourceLocation"];
/// Room for the longest of them with every letter escaped.
const LONGEST_FIELD: usize = 128;
const LONGEST_LINK: usize = 64 * 1024;

/// Go's `encoding/json` matches field names in any letter case.
pub(crate) fn is_link_field(name: &str) -> bool {
    LINK_FIELDS.iter().any(|field| field.eq_ignore_ascii_case(name))
}

pub(crate) struct LinkScanner<F> {
    rewrite: F,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// Whether a top-level string here is a value, not a field name.
    after_colon: bool,
    field: Vec<u8>,
    /// A link's JSON string so far, held back until it ends.
    link: Vec<u8>,
}

impl<F: Fn(&str) -> Option<String>> LinkScanner<F> {
    pub(crate) fn new(rewrite: F) -> Self {
        Self {
            rewrite,
            depth: 0,
            in_string: false,
            escaped: false,
            after_colon: false,
            field: Vec::new(),
            link: Vec::new(),
        }
    }

    /// Rewrites a whole body. `None` if that changes nothing.
    pub(crate) fn rewrite_whole(json: Bytes, rewrite: F) -> Option<Bytes> {
        // A search is many times quicker than a scan, and any link has `://` or an escape for it.
        static SCHEME_END: LazyLock<Finder> = LazyLock::new(|| Finder::new("://"));
        let is_escape = |at: usize| matches!(json.get(at + 1), Some(b'/' | b'u'));
        if SCHEME_END.find(&json).is_none() && !memchr::memchr_iter(b'\\', &json).any(is_escape) {
            return None;
        }
        let mut scanner = Self::new(rewrite);
        let (start, end) = (scanner.feed(json.clone()), scanner.finish());
        (start != json).then(|| [&start[..], &end].concat().into())
    }

    /// Takes the next chunk and returns the rewritten bytes, less an unfinished link.
    pub(crate) fn feed(&mut self, chunk: Bytes) -> Bytes {
        let mut output = Vec::new();
        let (mut copied, mut at) = (0, 0);
        while let Some(&byte) = chunk.get(at) {
            if self.in_string {
                let end = self.scan_string(&chunk, at);
                if !self.link.is_empty() {
                    self.link.extend(&chunk[at..end]);
                    copied = end;
                    if !self.in_string || self.link.len() > LONGEST_LINK {
                        output.extend(self.finish());
                    }
                } else if self.depth == 1 && !self.after_colon && self.field.len() <= LONGEST_FIELD {
                    self.field.extend(chunk[at..end].iter().take(LONGEST_FIELD));
                }
                at = end;
                continue;
            }
            at += 1;
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                b':' if self.depth == 1 => self.after_colon = true,
                b',' if self.depth == 1 => {
                    self.after_colon = false;
                    self.field.clear();
                }
                _ => {}
            }
            if byte == b'"' && self.depth == 1 && self.after_colon && self.field_is_link() {
                output.extend(&chunk[copied..at - 1]);
                copied = at;
                self.link.push(byte);
            }
        }
        if copied == 0 {
            return chunk;
        }
        output.extend(&chunk[copied..]);
        output.into()
    }

    /// Returns the bytes that `feed` held back, rewritten if they are a whole link.
    pub(crate) fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.link);
        let rewritten = serde_json::from_slice(&held).ok().and_then(|link: String| (self.rewrite)(&link));
        rewritten.and_then(|link| serde_json::to_vec(&link).ok()).unwrap_or(held)
    }

    /// Moves past the next quote or backslash of a string.
    fn scan_string(&mut self, chunk: &[u8], at: usize) -> usize {
        if std::mem::take(&mut self.escaped) {
            return at + 1;
        }
        let Some(offset) = memchr::memchr2(b'"', b'\\', &chunk[at..]) else {
            return chunk.len();
        };
        self.escaped = chunk[at + offset] == b'\\';
        self.in_string = self.escaped;
        at + offset + 1
    }

    fn field_is_link(&self) -> bool {
        let quoted = [b"\"", &self.field[..]].concat();
        serde_json::from_slice(&quoted).is_ok_and(|name: String| is_link_field(&name))
    }
}

#[cfg(test)]
mod tests;
