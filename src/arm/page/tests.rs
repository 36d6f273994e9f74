use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use super::{Items, Page, merge};
use crate::arm::{link_scanner::is_link_field, route::samples::*};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn merged_pages_hold_every_member_in_order(pages in vec(vec(json(), 0..3), 1..5), link in ".+", is_indented: bool) {
        let mut members = Vec::new();
        for values in &pages {
            let body = print(&json!({"value": values, "nextLink": link}), is_indented).into_bytes();
            let page = Page::parse(&body).unwrap();
            prop_assert!(Page::may_continue(&body) && page.is_mergeable);
            prop_assert_eq!(page.next_link.as_ref(), Some(&link));
            members.push(body[page.members].to_vec());
        }
        prop_assert_eq!(serde_json::from_slice::<Value>(&merge(members, None)).unwrap(), json!({"value": pages.concat()}));
    }

    #[test]
    fn page_that_parses_hides_no_member_and_no_link(
        body in damaged((object(json()), vec(json(), 0..3)).prop_map(|(mut page, members)| {
            page["value"] = members.into();
            page.to_string().into_bytes()
        }))
    ) {
        if let (Some(page), Ok(Value::Object(fields))) = (Page::parse(&body), serde_json::from_slice(&body)) {
            let merged: Value = serde_json::from_slice(&merge(vec![&body[page.members]], None)).unwrap();
            prop_assert_eq!(&merged["value"], &fields["value"]);
            let links = fields.iter().filter(|(name, link)| is_link_field(name) && !link.is_null() && *link != "");
            prop_assert!(links.map(|(_, link)| link.as_str()).eq(page.next_link.as_deref().map(Some)));
        }
    }
}

#[test]
fn items_are_given_unless_they_are_many_and_tiny() {
    for (count, size, is_given) in [(4096, 1, true), (4097, 1, false), (10_000, 384, true), (10_000, 300, false)] {
        let json = format!("[{}]", vec!["1".repeat(size); count].join(","));
        let items: Items = serde_json::from_str(&json).unwrap();
        assert_eq!(items.0.map(|items| items.len()), is_given.then_some(count), "{count} of {size} bytes");
    }
}
