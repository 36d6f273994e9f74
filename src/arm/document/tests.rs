use http::Method;
use proptest::{collection::vec, option, prelude::*};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Document;
use crate::arm::{digest::Digest, error::ArmError, metadata, route::Route, route::samples::*};

fn route(path: &str) -> Route {
    Route::new(&Method::GET, &format!("{path}?api-version=1"), None)
}

fn disks() -> Route {
    route("/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks")
}

/// Ids collide often, some only in letter case.
fn members() -> impl Strategy<Value = Vec<Value>> {
    let member = (option::weighted(0.9, "/[a-dA]"), option::weighted(0.9, Just("name")), json());
    vec(member.prop_map(|(id, name, tags)| json!({"id": id, "name": name, "tags": tags})), 0..5)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn exactly_the_named_members_with_an_id_of_their_own_are_indexed(members in members(), is_indented: bool) {
        let body = print(&json!({"value": members}), is_indented);
        let document = Document::read(&disks(), body.as_bytes()).unwrap();
        let id = |member: &Value| member["id"].as_str().map(Digest::of_id);
        let is_alone = |member| members.iter().filter(|other| id(other) == id(member)).count() == 1;
        let sound = members.iter().filter(|member| id(member).is_some() && member["name"].is_string() && is_alone(member));
        let sound: Vec<_> = sound.collect();
        prop_assert_eq!((document.members.len(), document.has_distinct_members), (sound.len(), sound.len() == members.len()));
        for member in sound {
            let slice = &body[document.members[&id(member).unwrap()].bytes.clone()];
            prop_assert_eq!(&serde_json::from_str::<Value>(slice).unwrap(), member);
        }
    }

    #[test]
    fn only_whole_json_is_stored_and_each_member_is_its_own_id(
        path in prop_oneof![table_path(), Just("/metadata/endpoints".to_owned())],
        body in prop_oneof![wild_body(), damaged(members().prop_map(|members| json!({"value": members}).to_string().into_bytes()))],
    ) {
        if let Some(document) = Document::read(&route(&path), &body) {
            prop_assert!(serde_json::from_slice::<IgnoredAny>(&body).is_ok());
            for (id, member) in document.members {
                // A member may hold what only a full parse refuses, such as half a surrogate pair.
                if let Ok(member) = serde_json::from_slice::<Value>(&body[member.bytes]) {
                    prop_assert_eq!(member["id"].as_str().map(Digest::of_id), Some(id));
                }
            }
        }
    }

    #[test]
    fn state_that_is_not_settled_is_found_at_any_depth(
        state in "Succeeded|failed|Canceled|Updating|[A-Z]{1,4}",
        depth in 0..4,
        is_indented: bool,
    ) {
        let nested = (0..depth).fold(json!({"provisioningState": state}), |inner, _| json!({"a": [inner]}));
        let body = print(&json!({"value": [nested]}), is_indented);
        let is_settled = ["Succeeded", "failed", "Canceled"].contains(&&*state);
        prop_assert_eq!(Document::read(&disks(), body.as_bytes()).unwrap().is_transitional, !is_settled);
    }

    #[test]
    fn metadata_and_errors_of_any_shape_are_read_without_loss(body in wild_body()) {
        let (json, error) = (serde_json::from_slice::<Value>(&body).ok(), ArmError::parse(&body));
        prop_assert!(json.is_some() || !error.is_canceled());
        let untouched = metadata::rewrite(&body, |_| None);
        prop_assert_eq!(untouched.map(|body| serde_json::from_slice::<Value>(&body).unwrap()), json);
    }
}

#[test]
fn entry_of_an_extra_type_can_be_read_back_without_the_config() {
    let accounts = route("/subscriptions/s/resourceGroups/g/providers/Microsoft.Storage/storageAccounts");
    let list = json!({"value": [{"id": "/a", "name": "a"}]}).to_string();
    assert!(Document::read(&accounts, list.as_bytes()).is_some_and(|document| document.members.is_empty()));
}
