//! Sending one request, over jobwatt's own connections so that both protocols have the same TLS.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::{Request, Response, Uri, header};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_http::HttpClient;
use opentelemetry_otlp::{
    Compression, MetricExporter, RetryPolicy, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use tonic::metadata::MetadataMap;

use super::settings::{Protocol, Settings};
use super::verdict::{self, Verdict};
use crate::model::{Problem, text};
use crate::net::{self, AnyError, Transport, secret, tls};

const MAX_ANSWER: usize = 64 << 10;

pub struct Client {
    exporter: MetricExporter,
    settings: Arc<Settings>,
}

pub struct Failure {
    pub problem: Problem,
    pub reach: Reach,
}

/// How far a request got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The collector is away or busy, and further requests would fare no better.
    NotThrough,
    Refused,
    PartlyAccepted,
}

impl Client {
    /// It connects when it first sends.
    pub fn new(settings: Arc<Settings>) -> Result<Self, Failure> {
        match exporter(&settings) {
            Ok(exporter) => Ok(Self { exporter, settings }),
            Err(error) => Err(failure(&settings, &error.to_string(), Reach::NotThrough)),
        }
    }

    pub async fn send(&self, metrics: &ResourceMetrics) -> Result<(), Failure> {
        // The crate's own deadline does not end a request that is under way.
        let export = tokio::time::timeout(self.settings.timeout, self.exporter.export(metrics));
        let (
            outcome,
            Verdict {
                rejected_points,
                refused,
                words,
            },
        ) = verdict::listen(export).await;
        let (what, reach) = match outcome {
            Ok(Ok(())) if rejected_points == 0 => return Ok(()),
            Ok(Ok(())) => (
                format!("it rejected {rejected_points} points"),
                Reach::PartlyAccepted,
            ),
            Ok(Err(error)) => {
                let error = error.to_string();
                let what = error
                    .split_once("failed with ")
                    .map_or("", |(_, what)| what);
                // gRPC does not try a broken connection again, although nothing has answered.
                match refused && !what.contains("transport error") {
                    true => (what.into(), Reach::Refused),
                    false => (what.into(), Reach::NotThrough),
                }
            }
            Err(_) => {
                let timeout = humantime::format_duration(self.settings.timeout);
                (format!("no answer within {timeout}"), Reach::NotThrough)
            }
        };
        let cause = match (what.is_empty(), what.contains(&words)) {
            (true, _) => words,
            (false, true) => what,
            (false, false) => format!("{what}: {words}"),
        };
        Err(failure(&self.settings, &cause, reach))
    }
}

fn failure(settings: &Settings, cause: &str, reach: Reach) -> Failure {
    let remedy = match cause.to_lowercase() {
        _ if cause.contains(tls::SELF_SIGNED.0) => tls::SELF_SIGNED.1,
        cause if cause.contains("certificate") || cause.contains("fatal alert") => {
            "Check --otlp.ca-file, the client certificate, and that the endpoint has the name in the collector's certificate."
        }
        _ if reach == Reach::PartlyAccepted => "The collector's log may say which, and why.",
        _ if reach == Reach::Refused => {
            "Check the endpoint's scheme and path, the headers, and the collector's log."
        }
        _ if settings.endpoint.origin.tls => {
            "Check that the collector runs there with TLS, that the port fits --otlp.protocol, and that it accepts our client certificate, or none."
        }
        _ => {
            "Check that the collector runs there, and that the endpoint's scheme and port fit --otlp.protocol."
        }
    };
    let secrets = settings.headers.values().flat_map(|value| value.to_str());
    let cause = secrets.fold(text::excerpt(cause.as_bytes()), |cause, value| {
        secret::hide(&cause, value)
    });
    let cause = format_args!("cannot push to {}: {cause}", settings.endpoint);
    Failure {
        problem: Problem::new(cause, remedy),
        reach,
    }
}

fn exporter(settings: &Arc<Settings>) -> Result<MetricExporter, AnyError> {
    let retries = RetryPolicy::recommended()
        .with_max_retries(3)
        .with_initial_delay(Duration::from_millis(250))
        .with_max_jitter(Duration::from_millis(250));
    let builder = MetricExporter::builder().with_temporality(Temporality::Cumulative);
    let (url, connector) = (settings.endpoint.to_string(), Connector(settings.clone()));
    Ok(match settings.protocol {
        Protocol::Http => {
            let pool = legacy::Client::builder(TokioExecutor::new()).build(connector);
            let builder = (builder.with_http().with_endpoint(url))
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_http_client(Http(pool, settings.clone()))
                .with_timeout(settings.timeout)
                .with_retry_policy(retries);
            match settings.gzip {
                true => builder.with_compression(Compression::Gzip).build()?,
                false => builder.build()?,
            }
        }
        Protocol::Grpc => {
            let endpoint = tonic::transport::Endpoint::from_shared(url)?;
            let headers = settings.headers.clone();
            // Last, because the crate puts the environment's headers over those that it is given.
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

#[derive(Clone)]
struct Connector(Arc<Settings>);

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Transport>>;
    type Error = AnyError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, AnyError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), AnyError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let settings = self.0.clone();
        Box::pin(async move {
            let origin = &settings.endpoint.origin;
            let plain = origin.connect().await?;
            // For each connection, so that renewed certificates need no restart.
            let mut config = origin.tls.then(|| settings.tls.client()).transpose()?;
            if let Some(config) = config
                .as_mut()
                .filter(|_| settings.protocol == Protocol::Grpc)
            {
                config.alpn_protocols.push(b"h2".into());
            }
            Ok(TokioIo::new(
                origin.secure(plain, config.map(Arc::new)).await?,
            ))
        })
    }
}

struct Http(legacy::Client<Connector, Full<Bytes>>, Arc<Settings>);

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.1.endpoint.origin.fmt(f)
    }
}

impl Http {
    async fn post(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, AnyError> {
        request.headers_mut().extend(self.1.headers.clone());
        let (head, body) = self.0.request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await;
        let kind = head.headers.get(header::CONTENT_TYPE);
        if head.status.is_success()
            && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
        {
            return Err("it answers with a web page, as a collector would not".into());
        }
        let body = match body {
            Err(error) if head.status.is_success() => return Err(error),
            body => body.map(|body| body.to_bytes()).unwrap_or_default(),
        };
        // An error is in protobuf or plain text. Either way its words can be read.
        let readable = body
            .iter()
            .map(|&b| if b.is_ascii_graphic() { b as char } else { ' ' });
        verdict::note(readable.collect::<String>().trim().into());
        Ok(Response::from_parts(head, body))
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, AnyError> {
        let outcome = self.post(request).await;
        outcome.inspect_err(|error| verdict::note(net::causes(&**error)))
    }
}
