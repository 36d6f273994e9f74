use http::{Method, StatusCode};
use proptest::prelude::*;
use serde_json::Value;

use super::{Progress, TAG, tag_link, untag};
use crate::arm::{effect::Effect, path::ArmPath, route::samples::*};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn tag_gives_back_the_link_and_the_effect(
        link in "/[a-z/]{0,5}(\\?([a=&?%+]|armcache-target=){0,9})?",
        written in prop_oneof![table_path(), wild_target()],
    ) {
        let effect = Effect::of_write(&Method::POST, &ArmPath::parse(&written));
        prop_assert_eq!(untag(&tag_link(&link, &effect)), Some((link, effect)));
    }

    #[test]
    fn untagging_takes_out_one_parameter_and_no_more(target in wild_target(), tag in "[!-%'-~]{0,20}", rest in "(&[a=]*)*") {
        let separator = if target.contains('?') { '&' } else { '?' };
        let (untagged, _) = untag(&format!("{target}&a{separator}{TAG}{tag}{rest}")).unwrap();
        let rest = if separator == '?' { rest.replacen('&', "?", 1) } else { rest };
        prop_assert_eq!(untagged, format!("{target}&a{rest}"));
    }

    #[test]
    fn poll_in_doubt_is_over(body in prop_oneof![wild_body(), damaged(Just(br#"{"status": "InProgress"}"#.to_vec()))]) {
        if Progress::of_poll(StatusCode::OK, &body) == Progress::Running {
            let poll: Value = serde_json::from_slice(&body).unwrap_or_default();
            let status = poll["status"].as_str().map(str::to_lowercase);
            prop_assert!(poll.is_null() || matches!(status.as_deref(), Some("inprogress" | "deleting")));
        }
    }
}
