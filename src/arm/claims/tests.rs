use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use proptest::{array::uniform3, prelude::*};
use serde_json::{Value, json};

use super::{Claims, bearer_token};
use crate::arm::route::samples::*;

fn jwt(payload: impl AsRef<[u8]>, signature: &str) -> Vec<u8> {
    format!("e30.{}.{signature}", BASE64_URL_SAFE_NO_PAD.encode(payload)).into()
}

fn payload([tid, oid, appid]: &[String; 3], other: &Value) -> String {
    json!({"tid": tid, "oid": oid, "appid": appid, "other": other}).to_string()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn principals_are_equal_only_if_their_three_names_are(
        one in uniform3("a{1,2}"),
        two in uniform3("a{1,2}"),
        other in json(),
    ) {
        let first = Claims::of(&jwt(payload(&one, &other), "x")).principal().unwrap();
        let second = Claims::of(&jwt(payload(&two, &Value::Null), "y")).principal().unwrap();
        prop_assert_eq!(first == second, one == two);
    }

    #[test]
    fn damaged_claims_name_a_principal_only_if_json_says_so(
        payload in damaged(uniform3("a?").prop_map(|names| payload(&names, &Value::Null).into_bytes()))
    ) {
        if Claims::of(&jwt(&payload, "x")).principal().is_some() {
            let claims: Value = serde_json::from_str(&String::from_utf8_lossy(&payload)).unwrap();
            prop_assert!(["tid", "oid", "appid"].iter().all(|name| claims[name].as_str().is_some_and(|name| !name.is_empty())));
        }
    }

    #[test]
    fn bearer_token_is_all_that_follows_the_scheme(scheme in "(?i-u)bearer ?|basic |", token in "[!-~]{0,9}") {
        let header = format!("{scheme}{token}");
        let expected = (scheme.eq_ignore_ascii_case("bearer ") && !token.is_empty()).then_some(token.as_bytes());
        prop_assert_eq!(bearer_token(header.as_bytes()), expected);
    }
}
