//! The fields in which two of ARM's answers differ, by name alone, so that they can be logged and shared.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

/// Stands for a member that only one of two lists has.
const MEMBERS: &str = "(members)";
/// Stands for a body that cannot be taken apart.
pub(crate) const BODY: &str = "(body)";
/// Objects whose keys users choose.
const FREE_FORM: &[&str] = &["tags", "settings", "protectedSettings", "metadata", "userAssignedIdentities"];
/// Parsed, a body takes many times its size.
const LARGEST_PARSED: usize = 1 << 20;
const MAX_FIELDS: usize = 16;
const LONGEST_NAME: usize = 160;

/// Paths such as `properties.ipConfigurations[].etag`.
pub(crate) type Fields = BTreeSet<String>;

pub(crate) fn of_resources(one: &[u8], other: &[u8]) -> Fields {
    let parse = |json: &[u8]| (json.len() <= LARGEST_PARSED).then(|| serde_json::from_slice::<Value>(json).ok())?;
    let mut fields = Fields::new();
    if one != other {
        match parse(one).zip(parse(other)) {
            Some((one, other)) => compare("", &one, &other, &mut fields),
            None => drop(fields.insert(BODY.into())),
        }
    }
    fields
}

/// Members are paired by id, in whatever order they come.
pub(crate) fn of_lists(one: &[impl AsRef<[u8]>], other: &[impl AsRef<[u8]>]) -> Fields {
    let (one, other) = (by_id(one), by_id(other));
    let lacking = (!one.keys().eq(other.keys())).then(|| MEMBERS.to_owned());
    let differing = one.iter().filter_map(|(id, member)| Some(of_resources(member, other.get(id)?))).flatten();
    lacking.into_iter().chain(differing).collect::<Fields>().into_iter().take(MAX_FIELDS).collect()
}

/// A resource's id, in lower case.
pub(crate) fn id_of(json: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Resource {
        id: String,
    }
    serde_json::from_slice(json).ok().map(|Resource { id }| id.to_ascii_lowercase())
}

/// A member with no id goes by its position.
fn by_id(members: &[impl AsRef<[u8]>]) -> BTreeMap<String, &[u8]> {
    let members = members.iter().map(AsRef::as_ref).enumerate();
    members.map(|(position, json)| (id_of(json).unwrap_or_else(|| position.to_string()), json)).collect()
}

fn compare(path: &str, one: &Value, other: &Value, fields: &mut Fields) {
    if one == other || fields.len() >= MAX_FIELDS {
        return;
    }
    let is_plain = |key: &String| key.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_free_form = FREE_FORM.iter().any(|name| path.rsplit('.').next() == Some(name));
    match (one, other) {
        (Value::Object(one), Value::Object(other)) if !is_free_form => {
            for key in one.keys().chain(other.keys().filter(|key| !one.contains_key(*key))) {
                let name = if is_plain(key) { key } else { "*" };
                let path = if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
                match (one.get(key), other.get(key)) {
                    (Some(one), Some(other)) => compare(&path, one, other, fields),
                    _ => note(&path, fields),
                }
            }
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.iter().zip(other).for_each(|(one, other)| compare(&format!("{path}[]"), one, other, fields));
        }
        _ => note(if path.is_empty() { BODY } else { path }, fields),
    }
}

fn note(path: &str, fields: &mut Fields) {
    if fields.len() < MAX_FIELDS {
        fields.insert(path.chars().take(LONGEST_NAME).collect());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_named_without_what_users_chose() {
        let resource = |text: &str| json!({"same": 1, "tags": {text: 1}, "map": {format!("/{text}"): 1}, "rules": [{"name": "r", "port": text}]});
        let fields =
            of_resources(resource("secret").to_string().as_bytes(), format!("{:#}", resource("other")).as_bytes());
        assert_eq!(Vec::from_iter(fields), ["map.*", "rules[].port", "tags"]);
    }

    #[test]
    fn lists_differ_by_their_members_and_not_by_their_order() {
        let (a, b, changed) = (r#"{"id":"/a"}"#, r#"{"id":"/b"}"#, r#"{"id":"/b","etag":"2"}"#);
        assert!(of_lists(&[a, b], &[b, a]).is_empty());
        assert_eq!(Vec::from_iter(of_lists(&[a, b], &[changed])), ["(members)", "etag"]);
    }
}
