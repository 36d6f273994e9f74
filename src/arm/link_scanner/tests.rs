use bytes::Bytes;
use proptest::{collection::vec, prelude::*};
use serde_json::Value;

use super::{LONGEST_LINK, LinkScanner, is_link_field};
use crate::arm::route::samples::*;

fn rewrite(link: &str) -> Option<String> {
    link.contains('a').then(|| format!("\"ours\\{link}"))
}

/// Feeds `body` in chunks whose sizes cycle through `sizes`.
fn scan(mut body: &[u8], sizes: &[usize], rewrite: fn(&str) -> Option<String>) -> Vec<u8> {
    let (mut scanner, mut output) = (LinkScanner::new(rewrite), Vec::new());
    for size in sizes.iter().chain(&[1]).cycle() {
        let Some(chunk) = body.split_off(..body.len().min(*size)).filter(|chunk| *size == 0 || !chunk.is_empty())
        else {
            break;
        };
        output.extend(scanner.feed(Bytes::copy_from_slice(chunk)));
    }
    [output, scanner.finish()].concat()
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(0..40_usize, 0..6)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn scanner_agrees_with_a_parsed_rewrite_under_any_chunking(
        mut json in prop_oneof![4 => object(json()), 1 => json()],
        sizes in sizes(),
        is_indented: bool,
        is_escaped: bool,
    ) {
        let body = print(&json, is_indented);
        let body = if is_escaped { body.replace('/', "\\/").replace('L', "\\u004c") } else { body };
        for (_, link) in json.as_object_mut().into_iter().flatten().filter(|(name, _)| is_link_field(name)) {
            if let Some(ours) = link.as_str().and_then(rewrite) {
                *link = ours.into();
            }
        }
        prop_assert_eq!(serde_json::from_slice::<Value>(&scan(body.as_bytes(), &sizes, rewrite)).unwrap(), json);
    }

    #[test]
    fn any_bytes_pass_unchanged_when_no_link_is_ours(body in wild_body(), sizes in sizes()) {
        prop_assert_eq!(scan(&body, &sizes, |_| None), body);
    }

    #[test]
    fn any_bytes_come_out_the_same_whole_or_in_chunks(body in wild_body(), sizes in sizes()) {
        let whole = LinkScanner::rewrite_whole(body.clone().into(), rewrite).unwrap_or(body.clone().into());
        prop_assert_eq!(scan(&body, &sizes, rewrite), whole);
    }
}

#[test]
fn link_without_end_is_not_held_back_for_ever() {
    let start = Bytes::from(format!("{{\"nextLink\":\"{}", "a".repeat(LONGEST_LINK)));
    assert_eq!(LinkScanner::new(rewrite).feed(start.clone()), start);
}
