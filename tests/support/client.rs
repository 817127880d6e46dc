//! A client that shows what goes over the wire, with TLS and a password if it is given them.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jobwatt::internals::tls::TlsFiles;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::certificates::Certificates;
use super::{PATIENCE, wait_for};

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub tls: Option<Arc<ClientConfig>>,
    headers: String,
}

impl Client {
    pub fn of(address: &str) -> Self {
        Self {
            address: address.into(),
            tls: None,
            headers: String::new(),
        }
    }

    /// With the client's certificate of `own`, if that is given.
    pub fn trusting(&self, server: &Certificates, own: Option<&Certificates>) -> Self {
        let files = TlsFiles {
            authority: Some(server.path("ca.pem")),
            identity: own.map(|own| (own.path("client.pem"), own.path("client.key"))),
        };
        let tls = Some(Arc::new(files.client().unwrap()));
        Self {
            tls,
            ..self.clone()
        }
    }

    pub fn with_header(&self, line: &str) -> Self {
        let headers = format!("{}{line}\r\n", self.headers);
        Self {
            headers,
            ..self.clone()
        }
    }

    pub fn logged_in(&self, user: &str, password: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.with_header(&format!("Authorization: Basic {pair}"))
    }

    pub fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let plain = TcpStream::connect(&self.address)?;
        plain.set_read_timeout(Some(PATIENCE))?;
        plain.set_nodelay(true)?;
        let Some(config) = self.tls.clone() else {
            return Ok(Box::new(plain));
        };
        let session = ClientConnection::new(config, "localhost".try_into().unwrap());
        Ok(Box::new(StreamOwned::new(session.unwrap(), plain)))
    }

    pub fn request(&self, path: &str) -> String {
        format!(
            "GET {path} HTTP/1.1\r\nHost: localhost\r\n{}\r\n",
            self.headers
        )
    }

    /// The whole answer, with its head.
    pub fn get(&self, path: &str) -> io::Result<String> {
        let (mut stream, mut answer) = (self.connect()?, Vec::new());
        stream.write_all(
            self.with_header("Connection: close")
                .request(path)
                .as_bytes(),
        )?;
        stream.read_to_end(&mut answer)?;
        Ok(String::from_utf8_lossy(&answer).into())
    }

    /// Of `/metrics`. `None` if there is no answer.
    pub fn status(&self) -> Option<u16> {
        self.get("/metrics").ok()?.split(' ').nth(1)?.parse().ok()
    }

    #[track_caller]
    pub fn until_served(&self) {
        wait_for("a scrape to work", || {
            (self.status() == Some(200)).then_some(())
        });
    }
}
