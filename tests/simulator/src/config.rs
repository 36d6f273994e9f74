//! The simulator's settings.

use std::time::Duration;

/// How the simulator behaves. The default is instant and unthrottled.
#[derive(Clone, Debug)]
pub struct Config {
    /// Seeds latencies, snapshot points and generated ids.
    pub seed: u64,
    /// Scheme and authority of every link. Unset, it is the first listener's URL, or
    /// `https://arm.test` without a listener.
    pub origin: Option<String>,
    /// Scheme and authority of the login endpoint, if not the first listener's.
    pub login_origin: Option<String>,
    /// Most items on one page of a list.
    pub page_size: usize,
    /// The same for the lists of a scale set's VMs, NICs and public IPs, if it differs.
    pub scale_set_page_size: Option<usize>,
    /// Makes every other page of a list, from the first on, an empty one with a `nextLink`.
    pub empty_pages: bool,
    /// A field of `properties` that every item of a list lacks, though its own GET has it.
    pub lists_omit: Option<String>,
    /// Time to answer a GET of one resource, or a poll.
    pub member_latency: Latency,
    /// Time to answer one page of a list.
    pub page_latency: Latency,
    /// Time to answer anything but a GET.
    pub write_latency: Latency,
    /// How long an operation runs after its write was accepted.
    pub operation_duration: Duration,
    /// The same for Network's operations, if it differs.
    pub network_operation_duration: Option<Duration>,
    /// The most that is added at random to an operation's length.
    pub operation_spread: Duration,
    /// A batch with more parts than this gets 202, and a link to its result.
    pub largest_immediate_batch: usize,
    /// The `Retry-After` that paces polls, in seconds.
    pub poll_retry_after: u32,
    /// Enforces the token buckets. When off, the quota headers always show a full bucket.
    pub quota: bool,
    /// Makes Compute's buckets refill in one lump a minute, as on ARM, and not steadily. A bucket's
    /// first lump comes this long after its first use.
    pub lump_phase: Option<Duration>,
    /// Whether each page of a list takes a token of Compute's list buckets, or only the first.
    pub charge_later_pages: bool,
    /// Makes backend pools list their NICs, so that a balancer changes when one comes or goes.
    /// It cannot be changed after the start.
    pub pool_members: bool,
    /// Serves a scale set's NICs and public IPs only at api-version 2018-10-01, which the SDKs pin.
    /// Ansible's inventory asks at Network's latest, and works only if that is refused.
    pub strict_scale_set_network: bool,
    /// Compresses answers for callers that accept gzip.
    pub gzip: bool,
    /// Gives a new scale-set VM the lowest free instance id, not one never used.
    pub reuse_instance_ids: bool,
    /// Pads the unfiltered SKU list to at least this size. ARM's reaches 78 MB.
    pub sku_list_bytes: usize,
    /// How many of the latest requests the log keeps.
    pub log_capacity: usize,
    /// Keeps the bodies of answers in the log too.
    pub log_bodies: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            seed: 0,
            origin: None,
            login_origin: None,
            page_size: 100,
            scale_set_page_size: None,
            empty_pages: false,
            lists_omit: None,
            member_latency: Latency::default(),
            page_latency: Latency::default(),
            write_latency: Latency::default(),
            operation_duration: Duration::from_secs(1),
            network_operation_duration: None,
            operation_spread: Duration::ZERO,
            largest_immediate_batch: usize::MAX,
            poll_retry_after: 1,
            quota: false,
            lump_phase: None,
            charge_later_pages: true,
            pool_members: false,
            strict_scale_set_network: false,
            gzip: false,
            reuse_instance_ids: false,
            sku_list_bytes: 0,
            log_capacity: 10_000,
            log_bodies: false,
        }
    }
}

/// A delay drawn evenly from `base..=base + jitter`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    /// The shortest delay.
    pub base: Duration,
    /// The most that is added to it.
    pub jitter: Duration,
}

impl Latency {
    /// A latency given in milliseconds.
    pub const fn millis(base: u64, jitter: u64) -> Self {
        Self { base: Duration::from_millis(base), jitter: Duration::from_millis(jitter) }
    }

    /// Draws the waits before and after the moment at which a request meets the state.
    pub(crate) fn draw(self, random: &mut fastrand::Rng) -> (Duration, Duration) {
        // Whole milliseconds, or the timer would round both waits up.
        let total = (self.base + self.jitter.mul_f64(random.f64())).as_millis() as u64;
        let before = random.u64(0..=total);
        (Duration::from_millis(before), Duration::from_millis(total - before))
    }
}
