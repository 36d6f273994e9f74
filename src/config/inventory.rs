//! Settings for the inventory API.

use serde::{Deserialize, Serialize};

/// The `[inventory]` section.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct InventoryConfig {}
