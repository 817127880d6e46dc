//! Gives the `opentelemetry-otlp` crate jobwatt's own connections, so that OTLP over HTTP and over
//! gRPC use the same TLS settings.
//!
//! The advice that jobwatt logs for a failed request depends on the kind of TLS failure, but the
//! crate turns every error into text. So the [`Connector`] notes the kind before the crate sees the
//! error. The code that sent the request then asks for it with [`Connector::take_tls_failure`].

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, io};

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::{Request, Response, Uri, header};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, ReadBuf};

use super::settings::{OtlpSettings, Protocol};
use super::{outcome, throttle, timestamps};
use crate::net::tls::{HandshakeFailure, TlsError};
use crate::net::{self, AnyError, Transport};

const MAX_RESPONSE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum TlsFailure {
    /// A certificate or key that a flag names could not be loaded.
    BadFile,
    Handshake(HandshakeFailure),
}

/// Opens connections to the collector. All clones share one record of the last TLS failure.
#[derive(Clone)]
pub struct Connector {
    settings: Arc<OtlpSettings>,
    tls_failure: Arc<Mutex<Option<TlsFailure>>>,
}

impl Connector {
    pub fn new(settings: Arc<OtlpSettings>) -> Self {
        Self {
            settings,
            tls_failure: Arc::default(),
        }
    }

    /// Returns the last TLS failure since the previous call, if there was one.
    pub fn take_tls_failure(&self) -> Option<TlsFailure> {
        self.tls_failure().take()
    }

    fn tls_failure(&self) -> MutexGuard<'_, Option<TlsFailure>> {
        (self.tls_failure.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    fn record_if_tls(&self, error: &(dyn std::error::Error + 'static)) {
        if error.is::<TlsError>() {
            *self.tls_failure() = Some(TlsFailure::BadFile);
        } else if let Some(failure) = HandshakeFailure::find(error) {
            *self.tls_failure() = Some(TlsFailure::Handshake(failure));
        }
    }

    async fn connect(&self) -> Result<Box<dyn Transport>, AnyError> {
        let origin = &self.settings.endpoint.origin;
        let plain = origin.connect().await?;
        if !origin.tls {
            return Ok(Box::new(plain));
        }
        // The files are read for each connection, so that renewed certificates need no restart.
        let mut config = self.settings.tls.client()?;
        if self.settings.protocol == Protocol::Grpc {
            config.alpn_protocols.push(b"h2".into());
        }
        let (reader, writer) = tokio::io::split(origin.secure(plain, Some(config.into())).await?);
        let reader = AlertRecorder {
            reader,
            connector: self.clone(),
        };
        Ok(Box::new(tokio::io::join(reader, writer)))
    }
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Transport>>;
    type Error = AnyError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, AnyError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), AnyError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            let stream = connector.connect().await;
            (stream.map(TokioIo::new)).inspect_err(|error| connector.record_if_tls(&**error))
        })
    }
}

/// Passes reads through, and records their TLS errors. In TLS 1.3, a server refuses the client's
/// certificate only after the client has finished its handshake, so the refusal fails a read.
struct AlertRecorder<R> {
    reader: R,
    connector: Connector,
}

impl<R: AsyncRead + Unpin> AsyncRead for AlertRecorder<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.reader).poll_read(context, buffer);
        if let Poll::Ready(Err(error)) = &polled {
            self.connector.record_if_tls(error);
        }
        polled
    }
}

/// Sends the crate's requests for the protocol `http/protobuf`, and keeps connections open.
pub struct HttpTransport {
    pool: legacy::Client<Connector, Full<Bytes>>,
    settings: Arc<OtlpSettings>,
}

/// The crate requires `Debug`. The settings are left out, because their headers may be secret.
impl fmt::Debug for HttpTransport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.settings.endpoint.origin.fmt(f)
    }
}

impl HttpTransport {
    pub fn new(connector: Connector) -> Self {
        Self {
            settings: connector.settings.clone(),
            pool: legacy::Client::builder(TokioExecutor::new()).build(connector),
        }
    }

    async fn post(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, AnyError> {
        timestamps::stamp(&mut request, self.settings.gzip)?;
        request.headers_mut().extend(self.settings.headers.clone());
        let (head, body) = self
            .pool
            .request(request.map(Full::new))
            .await?
            .into_parts();
        outcome::set_wait(throttle::retry_after(head.status, &head.headers));
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        let content_type = head.headers.get(header::CONTENT_TYPE);
        let is_html = content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
        if head.status.is_success() && is_html {
            return Err("it answers with a web page, as a collector would not".into());
        }
        let body = match body {
            Err(error) if head.status.is_success() => return Err(error),
            // An error status says enough, even if its body cannot be read.
            body => body.map(|body| body.to_bytes()).unwrap_or_default(),
        };
        // An error's body is protobuf or plain text. In both, the printable bytes hold the message,
        // which the crate would not log. `set_message` keeps it, and jobwatt logs it if the request
        // has failed.
        let printable = |&byte: &u8| {
            if byte.is_ascii_graphic() {
                byte as char
            } else {
                ' '
            }
        };
        outcome::set_message(String::from_iter(body.iter().map(printable)).trim().into());
        Ok(Response::from_parts(head, body))
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for HttpTransport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, AnyError> {
        let response = self.post(request).await;
        response.inspect_err(|error| outcome::set_message(net::causes(&**error)))
    }
}
