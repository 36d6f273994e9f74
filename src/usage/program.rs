//! A caller's program, as a name of fixed size.

use http::header;

use crate::{ClientFamily, message::Call};

const LONGEST_NAME: usize = 32;

/// Printable ASCII, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program([u8; LONGEST_NAME]);

impl Program {
    /// A known product's name. Any other program goes by the first word of its `User-Agent`, less the version:
    /// that is where the SDKs put an application's own name.
    pub(crate) fn of(call: &Call) -> Self {
        let text = match call.client {
            ClientFamily::Python | ClientFamily::Go | ClientFamily::Other => {
                call.headers.get(header::USER_AGENT).map_or(&b""[..], |agent| agent.as_bytes())
            }
            product => <&str>::from(product).as_bytes(),
        };
        let mut name = [0; LONGEST_NAME];
        let word = text.iter().take_while(|byte| byte.is_ascii_graphic() && **byte != b'/');
        name.iter_mut().zip(word).for_each(|(place, byte)| *place = *byte);
        Self(name)
    }

    pub(crate) fn name(&self) -> &str {
        let name = str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0');
        if name.is_empty() { "(unnamed)" } else { name }
    }
}
