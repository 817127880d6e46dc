//! Sends one OTLP request, over HTTP or gRPC, with up to three retries within one timeout.
//!
//! A failure has a [`Problem`], which is its cause and advice for the user. It also has a kind,
//! which tells the caller whether to send further requests. The values of the configured headers
//! may be secrets, so they are hidden in the cause.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry_otlp::{
    Compression, MetricExporter, RetryPolicy, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::metadata::MetadataMap;

use super::outcome::{self, ExportOutcome};
use super::settings::{OtlpSettings, Protocol};
use super::throttle::Throttle;
use super::transport::{Connector, HttpTransport, TlsFailure};
use crate::model::{Problem, text};
use crate::net::tls::{self, HandshakeFailure};
use crate::net::{AnyError, secret};

/// The pause before each retry, unless the collector asks for a longer one.
const RETRY_PAUSES: [Duration; 3] = [
    Duration::from_millis(250),
    Duration::from_millis(500),
    Duration::from_secs(1),
];
/// Up to this much is added to a pause, so that nodes that failed together do not retry together.
const MAX_JITTER: Duration = Duration::from_millis(250);
const THROTTLED_REMEDY: &str = "The collector asks jobwatt to wait, and jobwatt does. If that lasts, give the collector more capacity, or raise --otlp.interval.";
/// What Prometheus answers to a sample that is not later than its series' last, or is far from the
/// present.
const WRONG_TIME_ERRORS: [&str; 4] = [
    "out of order sample",
    "duplicate sample for timestamp",
    "out of bounds",
    "too old sample",
];

pub struct OtlpClient {
    exporter: MetricExporter,
    connector: Connector,
    settings: Arc<OtlpSettings>,
}

pub struct RequestFailure {
    pub problem: Problem,
    pub kind: FailureKind,
}

/// From the mildest to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    /// The collector accepted the request, but rejected some of its points (values of time series).
    PartlyRejected,
    /// The collector answered with an error that a retry would not mend.
    Refused,
    /// The collector is down or overloaded, so further requests would fail too.
    Unreachable,
}

impl OtlpClient {
    /// The client does not connect until it sends.
    pub fn new(settings: Arc<OtlpSettings>) -> Result<Self, RequestFailure> {
        let connector = Connector::new(settings.clone());
        let exporter = build_exporter(&settings, connector.clone()).map_err(|error| {
            failure(
                &settings,
                &error.to_string(),
                FailureKind::Unreachable,
                None,
            )
        })?;
        Ok(Self {
            exporter,
            connector,
            settings,
        })
    }

    /// A wait that the collector asks for is noted in `throttle` at once, so that it also holds if
    /// this call gives up or is cancelled. The crate's own retries cannot do that, and cut any wait
    /// to 30 s.
    pub async fn send(
        &self,
        metrics: &ResourceMetrics,
        throttle: &mut Throttle,
    ) -> Result<(), RequestFailure> {
        let deadline = Instant::now() + self.settings.timeout;
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            // The timeout of `opentelemetry-otlp` does not end a request that is under way.
            let export = timeout_at(deadline, self.exporter.export(metrics));
            // The crate only logs rejected points and the cause of a failure. `capture` collects
            // them from its log events.
            let (result, mut outcome) = outcome::capture(export).await;
            let may_retry = matches!(result, Ok(Err(_))) && !outcome.is_non_retryable;
            outcome.wait = outcome.wait.filter(|wait| may_retry && !wait.is_zero());
            throttle.begin(outcome.wait.unwrap_or_default());
            let retry_at = pauses.next().map(|pause| {
                Instant::now()
                    + pause.max(throttle.remaining())
                    + MAX_JITTER.mul_f64(fastrand::f64())
            });
            match retry_at.filter(|&at| may_retry && at < deadline) {
                Some(at) => sleep_until(at).await,
                None => return self.judge(result, outcome),
            }
        }
    }

    fn judge(
        &self,
        result: Result<OTelSdkResult, Elapsed>,
        outcome: ExportOutcome,
    ) -> Result<(), RequestFailure> {
        let tls_failure = self.connector.take_tls_failure();
        let (summary, kind) = match result {
            Ok(Ok(())) if outcome.rejected_points == 0 => return Ok(()),
            Ok(Ok(())) => (
                format!("it rejected {} points", outcome.rejected_points),
                FailureKind::PartlyRejected,
            ),
            Ok(Err(error)) => {
                // The crate's error holds only text, of which the part after this phrase is useful.
                let error = error.to_string();
                let (_, summary) = error.split_once("failed with ").unwrap_or_default();
                // With gRPC, the crate also calls a broken connection non-retryable, although the
                // collector has refused nothing.
                match outcome.is_non_retryable && !summary.contains("transport error") {
                    true => (summary.into(), FailureKind::Refused),
                    false => (summary.into(), FailureKind::Unreachable),
                }
            }
            Err(_) => {
                let timeout = humantime::format_duration(self.settings.timeout);
                (
                    format!("no answer within {timeout}"),
                    FailureKind::Unreachable,
                )
            }
        };
        let cause = match (summary.is_empty(), summary.contains(&outcome.message)) {
            (true, _) => outcome.message,
            (false, true) => summary,
            (false, false) => format!("{summary}: {}", outcome.message),
        };
        let mut failure = failure(&self.settings, &cause, kind, tls_failure);
        if outcome.wait.is_some() {
            failure.problem.remedy = THROTTLED_REMEDY;
        }
        Err(failure)
    }
}

fn failure(
    settings: &OtlpSettings,
    cause: &str,
    kind: FailureKind,
    tls_failure: Option<TlsFailure>,
) -> RequestFailure {
    let remedy = match (tls_failure, kind) {
        (Some(TlsFailure::Handshake(HandshakeFailure::CaAsServerCertificate)), _) => {
            tls::CA_AS_SERVER_REMEDY
        }
        (Some(_), _) => {
            "Check --otlp.ca-file, the client certificate, and that the endpoint has the name in the collector's certificate."
        }
        (None, FailureKind::PartlyRejected) => "The collector's log may say which, and why.",
        (None, FailureKind::Refused) if WRONG_TIME_ERRORS.iter().any(|it| cause.contains(it)) => {
            "Check that this machine's clock is right, and that no other pushes under the same name. If the clock was set back, pushes work again once it has caught up."
        }
        (None, FailureKind::Refused) if cause.contains("status code: 404") => {
            "Check the endpoint's path. Prometheus's own receiver is at /api/v1/otlp, and needs Prometheus 3 with --web.enable-otlp-receiver."
        }
        (None, FailureKind::Refused) => {
            "Check the endpoint's scheme and path, the headers, and the collector's log."
        }
        (None, FailureKind::Unreachable) if settings.endpoint.origin.tls => {
            "Check that the collector runs there with TLS, that the port fits --otlp.protocol, and that it accepts our client certificate, or none."
        }
        (None, FailureKind::Unreachable) => {
            "Check that the collector runs there, and that the endpoint's scheme and port fit --otlp.protocol."
        }
    };
    // A collector may quote the request's headers in its error.
    let secrets = settings.headers.values().flat_map(|value| value.to_str());
    let cause = secrets.fold(text::excerpt(cause.as_bytes()), |cause, value| {
        secret::hide(&cause, value)
    });
    let cause = format_args!("cannot push to {}: {cause}", settings.endpoint);
    RequestFailure {
        problem: Problem::new(cause, remedy),
        kind,
    }
}

fn build_exporter(
    settings: &OtlpSettings,
    connector: Connector,
) -> Result<MetricExporter, AnyError> {
    let retries = RetryPolicy::disabled();
    let builder = MetricExporter::builder().with_temporality(Temporality::Cumulative);
    let url = settings.endpoint.to_string();
    Ok(match settings.protocol {
        // The transport compresses a request, because it has to change it first.
        Protocol::Http => (builder.with_http().with_endpoint(url))
            .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
            .with_http_client(HttpTransport::new(connector))
            .with_timeout(settings.timeout)
            .with_retry_policy(retries)
            .build()?,
        Protocol::Grpc => {
            let endpoint = tonic::transport::Endpoint::from_shared(url)?;
            let headers = settings.headers.clone();
            // The crate lets headers from the environment replace those that it is given. An
            // interceptor runs later, so the headers that jobwatt has chosen win.
            let add_headers = move |mut request: tonic::Request<()>| {
                let mut all = std::mem::take(request.metadata_mut()).into_headers();
                all.extend(headers.clone());
                *request.metadata_mut() = MetadataMap::from_headers(all);
                Ok(request)
            };
            let builder = (builder.with_tonic().with_interceptor(add_headers))
                .with_protocol(opentelemetry_otlp::Protocol::Grpc)
                .with_channel(endpoint.connect_with_connector_lazy(connector))
                .with_timeout(settings.timeout)
                .with_retry_policy(retries);
            match settings.gzip {
                true => builder.with_compression(Compression::Gzip).build()?,
                false => builder.build()?,
            }
        }
    })
}
