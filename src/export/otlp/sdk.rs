//! Making a page into the SDK's `ResourceMetrics`, which only its instruments can fill.
//!
//! Each metric is an observable that reports the current page. Observables forget the series that a
//! collection leaves out, so nothing of one page is in the next.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use opentelemetry::metrics::{AsyncInstrument, MeterProvider};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{
    InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Temporality,
};

use super::pages::{MAX_POINTS, Page};
use crate::metrics::{Kind, Metric};

const SERIES_LIMIT_OF_THE_SDK: usize = 2_000;
const _: () = assert!(MAX_POINTS < SERIES_LIMIT_OF_THE_SDK);

pub struct Instruments {
    page: Arc<Mutex<Page>>,
    reader: SharedReader,
    _provider: SdkMeterProvider,
}

impl Instruments {
    /// Of two attributes with one name, the later counts.
    pub fn new<S>(metrics: &[&Metric<S>], resource: &[(String, String)]) -> Self {
        let attributes = resource
            .iter()
            .cloned()
            .map(|(name, value)| KeyValue::new(name, value));
        let reader = ManualReader::builder().with_temporality(Temporality::Cumulative);
        let reader = SharedReader(Arc::new(reader.build()));
        let provider = SdkMeterProvider::builder()
            .with_resource(
                Resource::builder_empty()
                    .with_attributes(attributes)
                    .build(),
            )
            .with_reader(reader.clone())
            .build();
        // Without a version, which some backends make a label of: an upgrade would start new series.
        let meter = provider.meter_with_scope(InstrumentationScope::builder("jobwatt").build());
        let page = Arc::new(Mutex::new(Page::new()));
        for (place, metric) in metrics.iter().enumerate() {
            let page = page.clone();
            let report = move |instrument: &dyn AsyncInstrument<f64>| {
                let mut page = page.lock().unwrap_or_else(PoisonError::into_inner);
                for point in page.get_mut(place).map(std::mem::take).unwrap_or_default() {
                    instrument.observe(point.value, &point.labels);
                }
            };
            let (name, unit, help) = (metric.otel_name, metric.unit, metric.help);
            match metric.kind {
                Kind::Counter => {
                    let counter = meter.f64_observable_counter(name).with_unit(unit);
                    counter.with_description(help).with_callback(report).build();
                }
                Kind::Gauge => {
                    let gauge = meter.f64_observable_gauge(name).with_unit(unit);
                    gauge.with_description(help).with_callback(report).build();
                }
            }
        }
        Self {
            page,
            reader,
            _provider: provider,
        }
    }

    pub fn collect(&self, page: Page) -> Result<ResourceMetrics, OTelSdkError> {
        *self.page.lock().unwrap_or_else(PoisonError::into_inner) = page;
        let mut collected = ResourceMetrics::default();
        self.reader.collect(&mut collected).map(|()| collected)
    }
}

/// The provider takes its reader for itself.
#[derive(Clone, Debug)]
struct SharedReader(Arc<ManualReader>);

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, into: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(into)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
