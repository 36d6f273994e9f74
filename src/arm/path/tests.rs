use proptest::prelude::*;

use super::ArmPath;
use crate::arm::route::samples::*;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn spellings_of_a_path_parse_alike(raw in table_path(), choices in choices()) {
        let path = ArmPath::parse(&respell(&raw, &choices));
        prop_assert!(path.is_clean() && path.resource_type().is_some());
        prop_assert_eq!(path.as_str(), raw.to_lowercase().replace("%20", " "));
    }

    /// Poll tags and the lists of members are parsed a second time.
    #[test]
    fn clean_path_parses_to_itself(raw in wild_target()) {
        let path = ArmPath::parse(&raw);
        let again = ArmPath::parse(path.as_str());
        prop_assert!(!path.is_clean() || again.is_clean() && again.as_str() == path.as_str());
    }

    #[test]
    fn prefix_is_the_first_segments(raw in wild_target(), count in 0..16_usize) {
        let path = ArmPath::parse(&raw);
        prop_assert_eq!(path.prefix(count), path.segments().take(count).flat_map(|name| ["/", name]).collect::<String>());
    }
}
