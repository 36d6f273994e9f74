use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{collection::btree_map, prelude::*};

use super::Query;
use crate::arm::route::samples::*;

type Pairs = Vec<(String, String)>;

/// Sorted, with distinct names.
fn pairs() -> impl Strategy<Value = Pairs> {
    btree_map("[ab$&=+% ]{1,2}", "[aA&=+% é]{0,3}", 0..4).prop_map(Vec::from_iter)
}

fn escape_all(pairs: &Pairs) -> String {
    let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    pairs.iter().map(|(name, value)| format!("{}={}&", escape(name), escape(value))).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn order_and_escaping_do_not_change_the_key(
        (sorted, shuffled) in pairs().prop_flat_map(|pairs| (Just(pairs.clone()), Just(pairs).prop_shuffle()))
    ) {
        let as_a_form = form_urlencoded::Serializer::new(String::new()).extend_pairs(sorted).finish();
        prop_assert_eq!(Query::parse(&escape_all(&shuffled)).canonical(), Query::parse(&as_a_form).canonical());
    }

    #[test]
    fn key_loses_nothing_so_other_queries_get_other_keys(pairs in pairs()) {
        let key = Query::parse(&escape_all(&pairs)).canonical();
        prop_assert_eq!(form_urlencoded::parse(key.as_bytes()).into_owned().collect::<Pairs>(), pairs);
    }

    #[test]
    fn key_is_its_own_key(raw in wild_target()) {
        let key = Query::parse(&raw).canonical();
        prop_assert_eq!(Query::parse(&key).canonical(), key);
    }

    #[test]
    fn user_data_is_noticed_under_any_spelling(others in pairs(), choices in choices()) {
        let spell = |word| respell(word, &choices).replace('/', "");
        let raw = format!("{}{}={}", escape_all(&others), spell("$expand"), spell("instanceView, userData"));
        prop_assert!(Query::parse(&raw).asks_for_user_data());
    }
}

#[test]
fn bytes_that_decoding_would_lose_are_noticed() {
    assert!(!Query::parse("a=%ff").is_text() && Query::parse("a=%c3%a9").is_text());
}
