//! Seeded properties of the quota parsers.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::{
    gate::Reach,
    levels::Levels,
    refusal::{LONGEST_WAIT, Refusal, retry_after},
};

const NOW: SystemTime = SystemTime::UNIX_EPOCH;
const RESOURCE: &str = "x-ms-ratelimit-remaining-resource";

fn headers(lines: impl IntoIterator<Item = (&'static str, impl AsRef<[u8]>)>) -> HeaderMap {
    let valid =
        |(name, value): (&str, _)| Some((name.parse().ok()?, HeaderValue::from_bytes(AsRef::as_ref(&value)).ok()?));
    lines.into_iter().filter_map(valid).collect()
}

fn reported(headers: &HeaderMap) -> Vec<(String, u32)> {
    Levels::of(headers).iter().map(|(policy, left)| (policy.to_owned(), left)).collect()
}

fn odd_headers() -> impl Strategy<Value = HeaderMap> {
    let names = &["retry-after", "retry-after-ms", "date", RESOURCE, "x-ms-ratelimit-remaining-subscription-reads"];
    let near_misses = "(-|[0-9]{1,25}|\\.|e|NaN|inf|;|,|/| |\"|é|[A-Za-z]{1,70}){0,8}".prop_map(String::into_bytes);
    vec((select(names), prop_oneof![near_misses, vec(any::<u8>(), 0..16)]), 0..5).prop_map(headers)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(429), failure_persistence: None, ..Default::default() })]

    #[test]
    fn levels_read_the_same_joined_or_repeated(levels in vec(("[A-Za-z0-9]{1,64}", any::<u32>()), 0..6)) {
        let items: Vec<_> = levels.iter().map(|(name, left)| format!("Microsoft.Compute/{name};{left}")).collect();
        prop_assert_eq!(&reported(&headers([(RESOURCE, items.join(", "))])), &levels);
        prop_assert_eq!(&reported(&headers(items.iter().map(|item| (RESOURCE, item)))), &levels);
    }

    #[test]
    fn any_policy_name_is_fit_for_a_label(headers in odd_headers()) {
        for (name, _) in reported(&headers) {
            prop_assert!((1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric()));
        }
    }

    #[test]
    fn every_spelling_of_a_wait_agrees(seconds in 1..3600u64, skew in 0..100_000u64) {
        let wait = Duration::from_secs(seconds);
        let date = |after| httpdate::fmt_http_date(NOW + Duration::from_secs(after));
        for spelling in [
            vec![("retry-after", seconds.to_string())],
            vec![("retry-after-ms", format!("{seconds}000")), ("retry-after", "9999".into())],
            vec![("x-ms-retry-after-ms", format!("{seconds}000")), ("retry-after-ms", "soon".into())],
            vec![("retry-after", date(seconds))],
            vec![("retry-after", date(skew + seconds)), ("date", date(skew))],
        ] {
            prop_assert_eq!(retry_after(&headers(spelling), NOW), Some(wait));
        }
        for spelling in [
            ("x-ms-user-quota-resets-after", format!("00:{:02}:{:02}", seconds / 60, seconds % 60)),
            ("x-ms-ratelimit-microsoft.costmanagement-qpu-retry-after", seconds.to_string()),
        ] {
            prop_assert_eq!(Refusal::parse(&headers([spelling]), b"", NOW).map(|refusal| refusal.wait), Some(wait));
        }
        let body = json!({"error": {"message": format!("Please try again after '{seconds}' seconds.")}}).to_string();
        prop_assert_eq!(Refusal::parse(&HeaderMap::new(), body.as_bytes(), NOW).map(|refusal| refusal.wait), Some(wait));
    }

    #[test]
    fn any_429_closes_a_narrow_gate_for_a_bounded_time(headers in odd_headers(), body in vec(any::<u8>(), 0..64)) {
        let refusal = Refusal::parse(&headers, &body, NOW).unwrap();
        prop_assert!(!refusal.wait.is_zero() && refusal.wait <= LONGEST_WAIT);
        prop_assert_eq!(refusal.reach, Reach::Path);
    }

    #[test]
    fn reach_follows_the_error_wrapped_or_not(is_wrapped: bool, policy in "[A-Za-z]{1,20}") {
        let compute = |target| json!({"code": "OperationNotAllowed", "details": [{"code": "TooManyRequests", "target": target}]});
        for (error, reach) in [
            (compute(format!("{policy}Resource")), Some(Reach::Resource)),
            (compute(format!("{policy}30Min")), Some(Reach::Policy)),
            (json!({"code": "SubscriptionRequestsThrottled"}), Some(Reach::Principal)),
            (json!({"code": "ResourceCollectionRequestsThrottled"}), Some(Reach::Type)),
            (json!({"code": "RetryableError", "details": [{"code": "RetryableErrorDueToAnotherOperation"}]}), None),
        ] {
            let body = if is_wrapped { json!({"error": error}) } else { error }.to_string();
            prop_assert_eq!(Refusal::parse(&HeaderMap::new(), body.as_bytes(), NOW).map(|refusal| refusal.reach), reach);
        }
    }
}
