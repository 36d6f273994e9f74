//! Ids and filler that look like Azure's and follow from a seed.

use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128;

/// The same GUID for the same text.
pub(crate) fn guid(seed: &str) -> String {
    let hex = format!("{:032x}", xxh3_128(seed.as_bytes()));
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

/// The same run of letters and digits for the same text.
pub(crate) fn filler(seed: &str, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(xxh3_128(seed.as_bytes()) as u64);
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// The same number from 0 to 1 for the same text.
pub(crate) fn fraction(seed: &str) -> f64 {
    fastrand::Rng::with_seed(xxh3_128(seed.as_bytes()) as u64).f64()
}

pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string().replace('Z', "0+00:00")
}
