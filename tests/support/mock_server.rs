//! An HTTP server on loopback or a Unix socket whose answers a test decides.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::certificates::Certificates;

pub struct Request {
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(known, _)| known == name);
        found.map(|(_, value)| value.as_str())
    }
}

/// Returns the status and body with which to answer a request.
pub trait Handler: Fn(Request) -> (u16, Vec<u8>) + Send + Sync + 'static {}

impl<F: Fn(Request) -> (u16, Vec<u8>) + Send + Sync + 'static> Handler for F {}

/// Starts a server that runs until the test program ends, and returns its URL. `https` and `unix`
/// do the same.
pub fn http(handler: impl Handler) -> String {
    http_on(TcpListener::bind("127.0.0.1:0").unwrap(), handler)
}

pub fn http_on(listener: TcpListener, handler: impl Handler) -> String {
    let url = format!("http://{}", listener.local_addr().unwrap());
    serve(move || listener.accept().unwrap().0, handler);
    url
}

pub fn https(certificates: &Certificates, handler: impl Handler) -> String {
    let chain = CertificateDer::from_pem_file(certificates.path("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(certificates.path("server.key")).unwrap();
    #[allow(deprecated, reason = "it is the provider that jobwatt has")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![chain], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let accept = move || {
        let session = ServerConnection::new(config.clone()).unwrap();
        StreamOwned::new(session, listener.accept().unwrap().0)
    };
    serve(accept, handler);
    url
}

pub fn unix(path: &Path, handler: impl Handler) -> String {
    let listener = UnixListener::bind(path).unwrap();
    serve(move || listener.accept().unwrap().0, handler);
    format!("unix:{}", path.display())
}

fn serve<S: Read + Write + Send + 'static>(
    accept: impl Fn() -> S + Send + 'static,
    handler: impl Handler,
) {
    let handler = Arc::new(handler);
    thread::spawn(move || {
        loop {
            let (stream, handler) = (accept(), handler.clone());
            thread::spawn(move || answer(BufReader::new(stream), &*handler));
        }
    });
}

fn answer(mut stream: BufReader<impl Read + Write>, handler: &impl Handler) -> Option<()> {
    let lines = (&mut stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let mut request = Request {
        path: head.first()?.split(' ').nth(1)?.into(),
        headers: headers
            .map(|(name, value)| (name.to_lowercase(), value.into()))
            .collect(),
        body: Vec::new(),
    };
    request.body = vec![
        0;
        request
            .header("content-length")
            .map_or(0, |n| n.parse().unwrap())
    ];
    stream.read_exact(&mut request.body).ok()?;
    let (status, body) = handler(request);
    let (stream, length) = (stream.get_mut(), body.len());
    let head =
        format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.write_all(head.as_bytes()).ok()?;
    stream.write_all(&body).and_then(|()| stream.flush()).ok()
}
