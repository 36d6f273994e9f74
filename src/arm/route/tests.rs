use http::Method;
use proptest::prelude::*;

use super::{Action, MAX_SOURCES, Route, samples::*};

fn get(target: &str) -> Route {
    Route::new(&Method::GET, target, None)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn equal_spellings_give_equal_keys_and_stamps(path in table_path(), choices in choices()) {
        let (one, two) = (get(&format!("{path}?api-version=1")), get(&format!("{}?api%2Dversion=%31&", respell(&path, &choices))));
        let sources = |route: &Route| -> Vec<_> {
            route.read().unwrap().sources.iter().map(|source| (source.url, source.stamps.clone())).collect()
        };
        prop_assert_eq!(sources(&one), sources(&two));
    }

    #[test]
    fn list_of_a_member_is_fetched_under_the_key_that_the_member_looks_at(
        target in prop_oneof![
            (table_path(), choices()).prop_map(|(path, choices)| format!("{}?api-version=1", respell(&path, &choices))),
            wild_target(),
        ]
    ) {
        if let Some(read) = get(&target).read() && let Some(source) = read.list() {
            let list = get(&read.list_target(&target).unwrap());
            let own = list.read().unwrap().own();
            prop_assert!(list.is_list && read.sources.len() <= MAX_SOURCES);
            prop_assert_eq!((own.url, &own.stamps), (source.url, &source.stamps));
        }
    }

    #[test]
    fn subscriptions_list_is_fetched_under_the_key_that_the_member_looks_at(path in table_path(), choices in choices()) {
        let target = format!("{}?api-version=1", respell(&path, &choices));
        if let Some(read) = get(&target).read() && let Some(source) = read.subscription_list_target(&target).and(read.sources.last()) {
            let list = get(&read.subscription_list_target(&target).unwrap());
            let own = list.read().unwrap().own();
            prop_assert!(list.is_list && list.path.group().is_none() && list.read().unwrap().may_answer_members);
            prop_assert_eq!((own.url, &own.stamps), (source.url, &source.stamps));
        }
    }

    #[test]
    fn only_a_get_of_a_clean_path_is_cached(target in wild_target(), method in "GET|HEAD|PUT|POST|get") {
        let route = Route::new(&method.parse().unwrap(), &target, None);
        prop_assert!(route.read().is_none() || method == "GET" && route.path.is_clean() && !route.stamps.is_empty());
        prop_assert_eq!(matches!(route.action, Action::Write(_)), method != "GET" && method != "HEAD");
    }
}
