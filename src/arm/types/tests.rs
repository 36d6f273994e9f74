//! A wrong row would compile, and then fail to invalidate without a word.

use super::{Class, SameBodyIn, TABLE, TypeId, extra::ExtraType, others};

fn is_top_level(kind: TypeId) -> bool {
    kind.name.matches('/').count() <= 1
}

#[test]
fn each_row_is_found_by_its_name() {
    assert_eq!(TypeId::all().len(), TABLE.len(), "a TypeId is too narrow for the table");
    for kind in TypeId::all() {
        assert_eq!(TypeId::named(&kind.name.to_uppercase()), Some(kind), "{kind:?} stands twice");
        let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
        assert!(kind.name.split('/').all(is_word), "{kind:?}");
    }
}

#[test]
fn each_child_has_a_parent_row_of_its_class() {
    for kind in TypeId::all().filter(|kind| !is_top_level(*kind) && kind.class != Class::Catalog) {
        let parent = kind.parent().unwrap_or_else(|| panic!("{kind:?} has no parent row"));
        assert!(parent.class == kind.class && !parent.is_view, "{kind:?}");
        assert!(kind.is_read_only || !parent.is_read_only, "{kind:?} is under a type that nobody writes");
    }
}

/// Stamps are named by the spelling of top-level rows.
#[test]
fn relations_join_top_level_types_that_can_be_written() {
    for kind in TypeId::all() {
        assert!(kind.also_changes.is_empty() || is_top_level(kind) && !kind.is_read_only, "{kind:?}");
        for name in kind.also_changes.iter().chain(kind.also_follows) {
            let related = TypeId::named(name).filter(|related| related.name == *name);
            assert!(related.is_some_and(|related| is_top_level(related) && !related.is_read_only), "{kind:?}: {name}");
        }
    }
}

#[test]
fn followed_type_is_one_that_some_write_changes_as_a_whole() {
    for name in TypeId::all().flat_map(|kind| kind.also_follows) {
        assert!(TypeId::all().any(|kind| kind.also_changes.contains(name)), "{name}");
    }
}

#[test]
fn embedded_child_is_in_an_array_named_after_it() {
    for kind in TypeId::all() {
        let own_name = kind.name.rsplit('/').next().unwrap();
        if let Some(pointer) = kind.embedded_at {
            let is_named = pointer.starts_with("/properties/") && pointer.ends_with(&format!("/{own_name}"));
            assert!(kind.parent().is_some() && (is_named || pointer == "/resources"), "{kind:?}");
        }
        if kind.same_body_in == SameBodyIn::ListAndParent {
            // The only place where `Document` looks, and the only depth that a read has sources for.
            assert_eq!(kind.embedded_at, Some(&*format!("/properties/{own_name}")));
            assert!(kind.parent().is_some_and(is_top_level), "{kind:?}");
        }
    }
}

#[test]
fn list_that_answers_a_member_is_outdated_with_it() {
    for kind in TypeId::all().filter(|kind| kind.same_body_in == SameBodyIn::ScaleSetList) {
        let list = TypeId::named(&kind.name.replacen("/virtualMachines/", "/", 1));
        assert!(list.is_some_and(|list| list != kind && list.also_follows == kind.also_follows), "{kind:?}");
    }
}

#[test]
fn lists_that_answer_a_record_are_rows_of_its_zone() {
    for kind in TypeId::all() {
        if let SameBodyIn::ZoneLists(names) = kind.same_body_in {
            let zone = kind.parent().unwrap().name;
            assert!(names.iter().all(|name| TypeId::named(&format!("{zone}/{name}")).is_some()), "{kind:?}");
        }
    }
}

#[test]
fn only_top_level_network_types_are_answered_from_the_subscriptions_list() {
    for kind in TypeId::all().filter(|kind| kind.same_body_in_subscription_list) {
        assert!(is_top_level(kind) && kind.name.starts_with("Microsoft.Network/"), "{kind:?}");
    }
}

#[test]
fn no_cached_type_is_harmless_or_holds_secrets() {
    let secret_bearing = others::SECRET_BEARING.iter().map(|(name, _)| name);
    for name in others::HARMLESS.iter().chain(others::HARMLESS_UNTIL_DELETED).chain(secret_bearing) {
        assert!(!TypeId::all().any(|kind| others::is_under(kind.name, name)), "{name}");
    }
}

#[test]
fn extra_type_is_refused_with_the_reason() {
    for (name, reason) in [
        ("storageAccounts", "not a resource type"),
        ("Microsoft.Storage", "not a resource type"),
        ("Microsoft.Storage/", "not a resource type"),
        ("Microsoft.Storage/*", "not a resource type"),
        ("/subscriptions/s/providers/Microsoft.Storage/storageAccounts", "not a resource type"),
        ("Microsoft.Storage/storageAccounts/providers/locks", "not a resource type"),
        ("microsoft.compute/DISKS", "[ttl.types]"),
        ("Microsoft.Network/connections", "shared keys"),
        ("Microsoft.Network/vpnGateways/vpnConnections", "shared keys"),
        ("Any.Provider/things/adminCredentials", "secrets"),
        ("Microsoft.Compute/locations/operations", "operation"),
    ] {
        let fault = ExtraType::try_from(name.to_owned()).unwrap_err();
        assert!(fault.contains(name) && fault.contains(reason), "{fault}");
    }
    for name in ["Microsoft.KeyVault/vaults", " Microsoft.Network/connectionsOfMine ", "A.B.C/d/e2"] {
        assert!(ExtraType::try_from(name.to_owned()).is_ok(), "{name}");
    }
}

#[test]
fn views_and_the_catalog_are_neither_written_nor_members() {
    for kind in TypeId::all().filter(|kind| kind.is_view || kind.class == Class::Catalog) {
        assert!(kind.is_read_only && kind.same_body_in == SameBodyIn::None && !kind.gets_tombstones, "{kind:?}");
    }
}

#[test]
fn list_of_a_scale_sets_vms_draws_on_a_scarcer_policy_than_one_vm() {
    use super::{Policy, SCALE_SET_VM};
    let kind = TypeId::named(SCALE_SET_VM).unwrap();
    assert_eq!((kind.policy(false), kind.policy(true)), (Some(Policy::ScaleSetVm), Some(Policy::ScaleSetList)));
}
