//! Gives all points of one push over HTTP the same timestamp, as all series of one scrape have.
//!
//! The OpenTelemetry SDK reads the clock anew for each metric, and has no way to set a time.
//! Prometheus's OTLP receiver stores those times. A job's owner, start and end would then seem to
//! come from different scrapes, and `job` and `report` could not join them. So each request is
//! decoded and changed before it is sent. The `opentelemetry-otlp` crate allows no such step for
//! gRPC, which Prometheus does not take.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use hyper::Request;
use hyper::body::Bytes;
use hyper::header::{CONTENT_ENCODING, HeaderValue};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;

use crate::model::UnixMicros;
use crate::net::AnyError;
use crate::probe::clock;

tokio::task_local! {
    static PUSH_TIME: UnixMicros;
}

/// Runs `push`, all of whose requests get the present time.
pub async fn with_one_time<T>(push: impl Future<Output = T>) -> T {
    PUSH_TIME.scope(clock::now().wall, push).await
}

/// Sets the times in a request of the present push, and then compresses it if `gzip` is true.
pub fn stamp(request: &mut Request<Bytes>, gzip: bool) -> Result<(), AnyError> {
    // The crate compresses a request by itself if an `OTEL_*` variable asks for that.
    if request.headers_mut().remove(CONTENT_ENCODING).is_some() {
        let mut plain = Vec::new();
        GzDecoder::new(&request.body()[..]).read_to_end(&mut plain)?;
        *request.body_mut() = plain.into();
    }
    let mut message = ExportMetricsServiceRequest::decode(std::mem::take(request.body_mut()))?;
    let resources = message.resource_metrics.iter_mut();
    let scopes = resources.flat_map(|resource| &mut resource.scope_metrics);
    for metric in scopes.flat_map(|scope| &mut scope.metrics) {
        let points = match &mut metric.data {
            Some(Data::Gauge(gauge)) => &mut gauge.data_points,
            Some(Data::Sum(sum)) => &mut sum.data_points,
            _ => continue,
        };
        for point in points {
            point.time_unix_nano = PUSH_TIME.get().0 * 1_000;
            // 0 means unknown. The SDK gives the start of this process, but a counter keeps its
            // value across a restart. A store that put a 0 there would count the total twice.
            point.start_time_unix_nano = 0;
        }
    }
    let mut body = message.encode_to_vec();
    if gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
        (request.headers_mut()).insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    *request.body_mut() = body.into();
    Ok(())
}
