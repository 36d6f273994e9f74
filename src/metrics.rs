//! Prometheus metrics. Every label takes its values from a fixed set.

use std::sync::OnceLock;

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
    core::Collector,
};
use strum::{EnumCount, IntoStaticStr, VariantArray};

use crate::{
    ClientFamily,
    arm::types::TypeId,
    message::{MissCause, Outcome},
};

const SECONDS: &[f64] = &[0.0001, 0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 60.0];

/// Why stamps moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Cause {
    Write,
    PreconditionFailed,
    Canceled,
    OperationEnd,
    ScaleSetGone,
    Purge,
}

/// The registry, and the metrics that several layers share. A layer registers the others itself.
pub(crate) struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    /// Each series of `requests`, found without hashing its labels.
    request_series: Box<[OnceLock<IntCounter>]>,
    request_seconds: Box<[Histogram]>,
    misses: Box<[IntCounter]>,
    invalidations: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("the registry is empty");
        let seconds =
            histograms(&registry, "request_duration_seconds", "Time until the response head was ready.", &["outcome"]);
        let invalidations = counters(&registry, "invalidations_total", "Invalidations by cause.", &["cause"]);
        for cause in Cause::VARIANTS {
            invalidations.with_label_values::<&str>(&[cause.into()]);
        }
        let misses = counters(&registry, "misses_total", "Cacheable reads that missed, by cause.", &["cause"]);
        let series = (TypeId::all().len() + 1) * Outcome::COUNT * ClientFamily::COUNT;
        Self {
            requests: counters(&registry, "requests_total", "Requests answered.", &["type", "outcome", "client"]),
            request_series: (0..series).map(|_| OnceLock::new()).collect(),
            request_seconds: Outcome::VARIANTS
                .iter()
                .map(|outcome| seconds.with_label_values::<&str>(&[outcome.into()]))
                .collect(),
            misses: MissCause::VARIANTS.iter().map(|cause| misses.with_label_values::<&str>(&[cause.into()])).collect(),
            invalidations,
            registry,
        }
    }

    pub(crate) fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        counters(&self.registry, name, help, labels)
    }

    pub(crate) fn histograms(&self, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
        histograms(&self.registry, name, help, labels)
    }

    pub(crate) fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.counters(name, help, &[]).with_label_values::<&str>(&[])
    }

    pub(crate) fn histogram(&self, name: &str, help: &str) -> Histogram {
        self.histograms(name, help, &[]).with_label_values::<&str>(&[])
    }

    pub(crate) fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::IntGaugeVec {
        register(&self.registry, prometheus::IntGaugeVec::new(options(name, help), labels))
    }

    pub(crate) fn gauge(&self, name: &str, help: &str) -> IntGauge {
        register(&self.registry, IntGauge::with_opts(options(name, help)))
    }

    pub(crate) fn answered(&self, kind: Option<TypeId>, outcome: Outcome, client: ClientFamily, seconds: f64) {
        let row = kind.map_or(0, |kind| kind.index() + 1);
        let series =
            &self.request_series[(row * Outcome::COUNT + outcome as usize) * ClientFamily::COUNT + client as usize];
        series
            .get_or_init(|| self.requests.with_label_values(&[type_label(kind), outcome.into(), client.into()]))
            .inc();
        self.request_seconds[outcome as usize].observe(seconds);
    }

    pub(crate) fn missed(&self, cause: MissCause) {
        self.misses[cause as usize].inc();
    }

    pub(crate) fn misses(&self) -> impl Iterator<Item = (MissCause, u64)> {
        MissCause::VARIANTS.iter().copied().zip(self.misses.iter().map(IntCounter::get))
    }

    pub(crate) fn invalidated(&self, cause: Cause) {
        self.invalidations.with_label_values::<&str>(&[cause.into()]).inc();
    }

    pub(crate) fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

pub(crate) fn type_label(kind: Option<TypeId>) -> &'static str {
    kind.map_or("other", |kind| kind.name)
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("armcache")
}

fn counters(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(registry, IntCounterVec::new(options(name, help), labels))
}

fn histograms(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    register(registry, HistogramVec::new(HistogramOpts::from(options(name, help)).buckets(SECONDS.into()), labels))
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("metric names and labels are fixed and valid");
    registry.register(Box::new(collector.clone())).expect("each metric is registered once");
    collector
}
