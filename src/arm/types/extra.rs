//! Types that config adds to the table.

use serde::{Deserialize, Serialize};

use super::{
    TypeId,
    others::{SECRET_BEARING, is_under},
};

/// The lower-case name of a type that armcache does not know, such as `Microsoft.Storage/storageAccounts`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct ExtraType(String);

/// A type with one of these words in its own name is refused, whatever its provider.
const SECRET_WORDS: &[&str] = &["connectionstring", "credential", "keys", "password", "secret", "sharedkey", "token"];

impl TryFrom<String> for ExtraType {
    type Error = String;

    fn try_from(given: String) -> Result<Self, String> {
        let name = given.trim().to_ascii_lowercase();
        let (provider, types) = name.split_once('/').unwrap_or_default();
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let is_type = |word: &str| is_word(word) && word != "providers";
        let is_well_formed =
            provider.contains('.') && provider.split('.').all(is_word) && types.split('/').all(is_type);
        let secret = SECRET_BEARING.iter().find(|(bearer, _)| is_under(&name, bearer)).map(|(_, secret)| *secret);
        let fault = if !is_well_formed {
            "is not a resource type, such as \"Microsoft.Storage/storageAccounts\"".to_owned()
        } else if TypeId::named(&name).is_some() {
            "is cached already; set its TTL in [ttl.types]".to_owned()
        } else if let Some(secret) =
            secret.or(SECRET_WORDS.iter().any(|word| types.contains(word)).then_some("secrets"))
        {
            format!("is never cached, since its answers can hold {secret}")
        } else if types.contains("operation") {
            "is never cached, since it may be the status of an operation".to_owned()
        } else {
            return Ok(Self(name));
        };
        Err(format!("{given:?} {fault}"))
    }
}

impl std::borrow::Borrow<str> for ExtraType {
    fn borrow(&self) -> &str {
        &self.0
    }
}
