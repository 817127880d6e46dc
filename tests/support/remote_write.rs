//! Writes samples to a store by Prometheus's remote write protocol, version 1.

use prost::Message;

use super::exporter::http;
use super::prometheus::{Labels, Prometheus};

/// The value with which Prometheus marks that a series has ended.
pub const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

/// Stores refuse a request of more than 32 MiB.
const SERIES_IN_A_REQUEST: usize = 2_000;

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<WrittenSeries>,
}

#[derive(Clone, Message)]
pub struct WrittenSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<WrittenLabel>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<WrittenSample>,
}

#[derive(Clone, Message)]
struct WrittenLabel {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Clone, Message)]
struct WrittenSample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    unix_millis: i64,
}

impl WrittenSeries {
    pub fn new(labels: Labels) -> Self {
        let label = |(name, value)| WrittenLabel { name, value };
        Self {
            labels: labels.into_iter().map(label).collect(),
            samples: Vec::new(),
        }
    }

    /// Samples must be added in the order of their times.
    pub fn push(&mut self, unix_millis: i64, value: f64) {
        self.samples.push(WrittenSample { value, unix_millis });
    }

    /// Moves the samples to a copy of the series, if there are any.
    pub fn take_samples(&mut self) -> Option<Self> {
        (!self.samples.is_empty()).then(|| Self {
            labels: self.labels.clone(),
            samples: std::mem::take(&mut self.samples),
        })
    }
}

/// The bodies of requests, which can be sent to any number of stores.
pub struct RemoteWrite(Vec<Vec<u8>>);

impl RemoteWrite {
    pub fn of(series: impl IntoIterator<Item = WrittenSeries>) -> Self {
        let (mut rest, mut encoder) = (series.into_iter().fuse(), snap::raw::Encoder::new());
        let next_body = || {
            let series = Vec::from_iter(rest.by_ref().take(SERIES_IN_A_REQUEST));
            let request = (!series.is_empty()).then_some(WriteRequest { series })?;
            Some(encoder.compress_vec(&request.encode_to_vec()).unwrap())
        };
        Self(std::iter::from_fn(next_body).collect())
    }

    /// Prometheus refuses a sample that is an hour older than the newest that it has.
    pub fn send_to(&self, store: &Prometheus) {
        let agent = http();
        for body in &self.0 {
            let mut answer = (agent.post(format!("http://{}/api/v1/write", store.address)))
                .header("Content-Encoding", "snappy")
                .header("Content-Type", "application/x-protobuf")
                .send(&body[..])
                .unwrap();
            let text = answer.body_mut().read_to_string().unwrap();
            assert!(answer.status().is_success(), "a write was refused: {text}");
        }
    }
}
