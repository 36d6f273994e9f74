//! Inputs for the parsers' property tests.

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    string::string_regex,
    test_runner::RngSeed,
};
use serde_json::Value;

use crate::arm::types::{Class, TypeId};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override this, for a longer search.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// A bare pattern would be compiled again for each value.
fn matching(pattern: &str) -> impl Strategy<Value = String> + use<> {
    string_regex(pattern).unwrap()
}

/// A resource or list of the table, under names that are also keywords.
pub(crate) fn table_path() -> impl Strategy<Value = String> {
    let kinds: Vec<_> = TypeId::all()
        .filter(|kind| {
            kind.name.starts_with("Microsoft.")
                && !kind.name.starts_with("Microsoft.Resources/")
                && kind.class != Class::Catalog
        })
        .collect();
    let name = select(&["a", "B_1", "0", "providers", "operations", "listKeys", "subscriptions", "a b"][..]);
    (select(kinds), vec(name, 8), any::<bool>()).prop_map(|(kind, names, is_list)| {
        let mut names = names.into_iter().map(|name| name.replace(' ', "%20"));
        let (namespace, types) = kind.name.split_once('/').unwrap();
        let group = format!("/subscriptions/{}/resourceGroups/{}", names.next().unwrap(), names.next().unwrap());
        let tail: String = types.split('/').zip(names).map(|(kind, name)| format!("/{kind}/{name}")).collect();
        let tail = if is_list || kind.is_view { tail.rsplit_once('/').unwrap().0 } else { &tail };
        format!("{group}/providers/{namespace}{tail}")
    })
}

/// For [`respell`].
pub(crate) fn choices() -> impl Strategy<Value = Vec<u8>> {
    vec(0..4_u8, 1..20)
}

/// The same path with other letter case, escapes and outer slashes.
pub(crate) fn respell(path: &str, choices: &[u8]) -> String {
    let letters = path.replace("%20", " ");
    let spelled = letters.bytes().zip(choices.iter().cycle()).map(|(byte, choice)| match (byte, choice) {
        (b'/', _) => "/".to_owned(),
        (b' ', _) | (_, 0) => format!("%{byte:02x}"),
        (_, 1) => char::from(byte.to_ascii_uppercase()).to_string(),
        _ => char::from(byte.to_ascii_lowercase()).to_string(),
    });
    let slash = |at| if choices.get(at) == Some(&3) { "/" } else { "" };
    format!("{}{}{}", slash(0), spelled.collect::<String>(), slash(1))
}

/// Request targets from sound to senseless.
pub(crate) fn wild_target() -> impl Strategy<Value = String> {
    let pieces = "(/|//|/subscriptions|/resourceGroups|/providers|/Microsoft.Compute|/virtualMachineScaleSets|\
        /virtualMachines|/networkInterfaces|/metadata/endpoints|/operations|/providers/Microsoft.Resources/tags/default|\
        /a|\\.\\.|%2f|%ff|%|é|\\?|&|=|\\?api-version=1|armcache-target=){0,14}";
    let sound = table_path().prop_map(|path| format!("{path}?api-version=1").into_bytes());
    prop_oneof![
        matching(pieces),
        any::<String>(),
        damaged(sound).prop_map(|bytes| String::from_utf8_lossy(&bytes).into())
    ]
}

/// JSON whose names and strings are those that the parsers look for.
pub(crate) fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i32>().prop_map(Value::from),
        matching("(https://arm.test/|\"|\\\\|nextLink|[a{}\\[\\]:,é\n]|Deleting){0,5}").prop_map(Value::from),
    ]
    .boxed();
    // Built once: `prop_recursive` would build its strategies again for each value.
    (0..3).fold(leaf.clone().boxed(), |inner, _| {
        prop_oneof![2 => leaf.clone(), 1 => vec(inner.clone(), 0..4).prop_map(Value::from), 1 => object(inner)].boxed()
    })
}

pub(crate) fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let name = "nextLink|NEXTLINK|@odata\\.nextLink|resourceLocation|nextLink[\"\\\\x]|x{120,140}nextLink|\
        value|id|name|etag|status|error|properties|subnets|routes|provisioningState|resourceManager";
    btree_map(matching(name), values, 0..5).prop_map(Value::from_iter)
}

/// Cuts, drops, changes or adds a few bytes, or none.
pub(crate) fn damaged(sound: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![select(&b"\"\\{}[]:,/%.?& "[..]), any::<u8>()];
    (sound, vec((any::<Index>(), 0..4, byte), 0..3)).prop_map(|(mut bytes, edits)| {
        for (at, kind, byte) in edits {
            let at = at.index(bytes.len() + 1);
            match kind {
                0 => bytes.truncate(at),
                1 if at < bytes.len() => drop(bytes.remove(at)),
                2 if at < bytes.len() => bytes[at] = byte,
                _ => bytes.insert(at, byte),
            }
        }
        bytes
    })
}

pub(crate) fn wild_body() -> impl Strategy<Value = Vec<u8>> {
    damaged(prop_oneof![object(json()), json()].prop_map(|json| json.to_string().into_bytes()))
}

/// Compact, or indented with CRLF as Compute does.
pub(crate) fn print(json: &Value, is_indented: bool) -> String {
    if is_indented { format!("{json:#}\n").replace('\n', "\r\n") } else { json.to_string() }
}
