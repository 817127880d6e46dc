//! The HTTP routes.

use std::convert::Infallible;
use std::error::Error;
use std::io::BufWriter;
use std::sync::Arc;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::{page, scrape};
use crate::metrics::Selection;
use crate::model::Snapshot;
use crate::sampler::Latest;

/// Within the descriptors that the probes leave free.
const MAX_CONNECTIONS: usize = 128;
/// Also how long an idle connection is kept. It is no usual scrape interval, so the two never race.
const HEADER_TIMEOUT: Duration = Duration::from_secs(8);
/// Ends a connection whose client has stopped reading.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(600);
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

type Response = hyper::Response<Full<Bytes>>;

pub struct Server {
    latest: Latest,
    selection: Selection,
    connections: Arc<Semaphore>,
}

impl Server {
    pub fn new(latest: Latest, selection: Selection) -> Arc<Self> {
        Arc::new(Self {
            latest,
            selection,
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok(permit) = self.connections.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, which trying again at once would not mend.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let server = self.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(server.respond(&request)))
            });
            tokio::spawn(async move {
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .header_read_timeout(HEADER_TIMEOUT)
                    .half_close(true);
                let connection = http.serve_connection(TokioIo::new(stream), service);
                let mut connection = std::pin::pin!(connection);
                if timeout(CONNECTION_LIFETIME, connection.as_mut())
                    .await
                    .is_err()
                {
                    connection.as_mut().graceful_shutdown();
                    _ = timeout(HEADER_TIMEOUT, connection).await;
                }
                drop(permit);
            });
        }
    }

    fn respond(&self, request: &Request<Incoming>) -> Response {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let refusal = text(StatusCode::METHOD_NOT_ALLOWED, "Use GET.");
            return with(refusal, header::ALLOW, "GET, HEAD");
        }
        let snapshot = self.latest.borrow().clone();
        match (request.uri().path(), snapshot) {
            ("/-/healthy", _) => text(StatusCode::OK, "jobwatt is healthy."),
            ("/-/ready", Some(_)) => text(StatusCode::OK, "jobwatt is ready."),
            ("/metrics", Some(snapshot)) => (self.metrics(&snapshot, accepts_gzip(request)))
                .unwrap_or_else(|error| {
                    text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string())
                }),
            ("/", Some(snapshot)) => {
                let page = body("text/html; charset=utf-8", page::render(&snapshot).into());
                with(page, header::CONTENT_SECURITY_POLICY, PAGE_POLICY)
            }
            ("/" | "/metrics" | "/-/ready", None) => text(
                StatusCode::SERVICE_UNAVAILABLE,
                "The first sample is being taken.",
            ),
            _ => text(
                StatusCode::NOT_FOUND,
                "Not found. Try /metrics, /, /-/healthy or /-/ready.",
            ),
        }
    }

    fn metrics(&self, snapshot: &Snapshot, gzip: bool) -> Result<Response, Box<dyn Error>> {
        let response = if gzip {
            // The encoder writes a few bytes at a time, which compressing is slow at.
            let mut out = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
            scrape::write(snapshot, &self.selection, &mut out)?;
            let packed = out.into_inner()?.finish()?;
            with(
                body(scrape::CONTENT_TYPE, packed),
                header::CONTENT_ENCODING,
                "gzip",
            )
        } else {
            let mut out = Vec::new();
            scrape::write(snapshot, &self.selection, &mut out)?;
            body(scrape::CONTENT_TYPE, out)
        };
        Ok(with(response, header::VARY, "Accept-Encoding"))
    }
}

fn accepts_gzip(request: &Request<Incoming>) -> bool {
    let headers = request.headers().get_all(header::ACCEPT_ENCODING).iter();
    headers.flat_map(HeaderValue::to_str).any(offers_gzip)
}

/// Whether an `Accept-Encoding` header names gzip, other than with a weight of zero.
pub fn offers_gzip(header: &str) -> bool {
    header.split(',').any(|offer| {
        let (coding, weight) = offer.split_once(';').unwrap_or((offer, ""));
        let weight = weight
            .split_once('=')
            .and_then(|(_, q)| q.trim().parse::<f32>().ok());
        coding.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    response
}

fn body(content_type: &'static str, bytes: Vec<u8>) -> Response {
    let response = with(
        Response::new(bytes.into()),
        header::CONTENT_TYPE,
        content_type,
    );
    with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff")
}

fn text(status: StatusCode, message: &str) -> Response {
    let mut response = body("text/plain; charset=utf-8", format!("{message}\n").into());
    *response.status_mut() = status;
    response
}
