use http::Method;
use proptest::{prelude::*, sample::select};

use super::{Effect, stamps_under};
use crate::arm::{path::ArmPath, route::Route, route::samples::*, stamp::Stamp, types::Class};

/// Whether moving `stamps` outdates every stored answer that could serve a GET of `path`.
fn outdates(stamps: &[Stamp], path: &str) -> bool {
    let route = Route::new(&Method::GET, &format!("{path}?api-version=1"), None);
    let mut sources = route.read().into_iter().flat_map(|read| &read.sources);
    sources.all(|source| source.stamps.iter().any(|stamp| stamps.contains(stamp)))
}

fn deleting(subscription: usize, disk: usize) -> Effect {
    let id = format!("/subscriptions/{subscription:036}/resourceGroups/g/providers/Microsoft.Compute/disks/{disk}");
    Effect::of_write(&Method::DELETE, &ArmPath::parse(&id))
}

#[test]
fn tag_of_a_batch_is_widened_until_it_fits_a_link() {
    let tagged = |effects: Vec<Effect>| {
        let tag = Effect::of_all(effects).to_tag();
        assert!(tag.len() <= 400, "{tag}");
        Effect::from_tag(&tag).unwrap()
    };
    let two = vec![deleting(0, 0), deleting(1, 1)];
    assert_eq!(tagged(two.clone()), Effect::Several(two.into()));
    assert_eq!(tagged((0..500).map(|disk| deleting(0, disk)).collect()), Effect::Subscription("0".repeat(36).into()));
    assert_eq!(tagged((0..500).map(|subscription| deleting(subscription, 0)).collect()), Effect::Everything);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn write_outdates_its_own_path_and_each_parent_and_list_above(
        path in table_path(),
        choices in choices(),
        method in select(vec![Method::PUT, Method::PATCH, Method::DELETE, Method::POST]),
    ) {
        let is_resource = ArmPath::parse(&path).segments().count().is_multiple_of(2);
        let action = if method == Method::POST && is_resource { "/restart" } else { "" };
        let written = ArmPath::parse(&respell(&format!("{path}{action}"), &choices));
        let stamps = Effect::of_write(&method, &written).stamps();
        // From below the resource group, which a write inside it does not change.
        for (end, _) in format!("{path}/").match_indices('/').skip(5) {
            prop_assert!(outdates(&stamps, &path[..end]), "{}", &path[..end]);
        }
    }

    #[test]
    fn write_to_any_target_outdates_reads_of_it(target in wild_target()) {
        let path = target.split('?').next().unwrap();
        prop_assume!(ArmPath::parse(path).resource_type().is_none_or(|kind| kind.class != Class::Catalog));
        prop_assert!(outdates(&Effect::of_write(&Method::PUT, &ArmPath::parse(path)).stamps(), path));
    }

    #[test]
    fn purge_outdates_all_that_is_under_its_prefix(path in table_path()) {
        for (end, _) in format!("{path}/").match_indices('/') {
            prop_assert!(outdates(&stamps_under(&ArmPath::parse(&path[..end])), &path), "{}", &path[..end]);
        }
    }

    #[test]
    fn network_write_reaches_all_subscriptions_just_if_its_body_names_another_subscription(
        subscription in "s|S|s1|other",
        slash in select(vec!["/", "\\/"]),
        before in "[a-z{}:, ]{0,9}",
    ) {
        let path = ArmPath::parse("/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/loadBalancers/a");
        let narrow = Effect::of_write(&Method::PUT, &path);
        let mut effect = narrow.clone();
        effect.widen_by_body(format!("{before}\"/Subscriptions/{subscription}/resourceGroups/g\"").replace('/', slash).as_bytes());
        prop_assert_eq!(effect, if subscription.eq_ignore_ascii_case("s") { narrow } else { Effect::AllSubscriptions });
    }
}
