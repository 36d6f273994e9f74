use proptest::prelude::*;

use super::Origin;
use crate::arm::route::samples::*;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_the_origin_itself_is_stripped(link in damaged("https://(arm|ARM)\\.test(:443)?(/a|\\?a)?".prop_map(String::into_bytes))) {
        let link = String::from_utf8_lossy(&link);
        if let Some(rest) = "https://arm.test".parse::<Origin>().unwrap().strip(&link) {
            let origin = link.strip_suffix(rest).unwrap().trim().to_lowercase();
            let port = origin.strip_prefix("https://arm.test");
            prop_assert!(port.is_some_and(|port| port.is_empty() || port[1..].parse() == Ok(443)), "{link}");
            prop_assert!(rest.is_empty() || rest.starts_with(['/', '?', '#']));
        }
    }
}
