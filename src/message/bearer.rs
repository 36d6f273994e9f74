//! Who holds a token, for the reports of usage.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};

use crate::arm::{claims::Claims, digest::Digest};

/// A managed identity's name may be this long.
const LONGEST_NAME: usize = 128;

#[derive(Debug)]
pub(crate) struct Bearer {
    /// The same for all tokens of one identity.
    pub(crate) id: Digest,
    pub(crate) names: Arc<IdentityNames>,
    /// Whether ARM has ever let the token in. Until then its claims may be forged.
    was_accepted: AtomicBool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IdentityNames {
    /// Of a managed identity, or of the resource that it is assigned to.
    pub(crate) name: Option<String>,
    pub(crate) application_id: Option<String>,
    pub(crate) object_id: Option<String>,
}

impl Bearer {
    pub(crate) fn new(claims: &Claims) -> Self {
        let short = |text: &str| text[..text.floor_char_boundary(LONGEST_NAME)].to_owned();
        let names = IdentityNames {
            name: claims.xms_mirid.as_deref().and_then(|id| id.rsplit('/').next()).map(short),
            application_id: claims.application().map(short),
            object_id: claims.oid.as_deref().map(short),
        };
        let ids = [&names.application_id, &names.object_id].map(|id| id.as_deref().unwrap_or_default());
        Self { id: Digest::of(&ids), names: Arc::new(names), was_accepted: false.into() }
    }

    pub(crate) fn was_accepted(&self) -> bool {
        self.was_accepted.load(Relaxed)
    }

    pub(crate) fn accept(&self) {
        self.was_accepted.store(true, Relaxed);
    }
}

impl IdentityNames {
    /// The most telling of them. All users of a tool share its application id.
    pub(crate) fn label(&self) -> &str {
        [&self.name, &self.object_id, &self.application_id]
            .into_iter()
            .find_map(Option::as_deref)
            .unwrap_or("(unnamed)")
    }
}
