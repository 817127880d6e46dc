//! Accepting HTTP connections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::response::{Response, text, with};
use super::routes::Routes;

/// Within the descriptors that the probes leave free.
const MAX_CONNECTIONS: usize = 128;
/// Also how long an idle connection is kept. It is no usual scrape interval, so the two never race.
const HEADER_TIMEOUT: Duration = Duration::from_secs(8);
/// Ends a connection whose client has stopped reading.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(600);

pub struct Server {
    routes: Box<dyn Routes>,
    connections: Arc<Semaphore>,
}

impl Server {
    pub fn new(routes: Box<dyn Routes>) -> Arc<Self> {
        Arc::new(Self {
            routes,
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
        self.routes.answer(request.uri().path(), request.headers())
    }
}
