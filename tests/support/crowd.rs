//! Many ill-mannered clients of an exporter that the test has started. Each comes back when it is cut off.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ClientConnection;

use super::client::Client;
use super::wait_for;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    Idle,
    /// Sends a request's head, or a hello, and never finishes.
    Trickling,
    /// Gives another wrong password each time, as user `prometheus`.
    Guessing,
    /// Asks for many scrapes, and reads none.
    Deaf,
}

pub struct Crowd {
    shared: Arc<Shared>,
    members: Vec<JoinHandle<()>>,
}

struct Shared {
    client: Client,
    stop: AtomicBool,
    visits: AtomicUsize,
}

impl Crowd {
    /// Returns once there have been as many visits as members.
    pub fn gather(client: &Client, manner: Manner, size: usize) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        )
        .unwrap();
        let shared = Arc::new(Shared {
            client: client.clone(),
            stop: false.into(),
            visits: 0.into(),
        });
        let member = |_| {
            let shared = shared.clone();
            let visit = move || {
                while !shared.stop.load(Relaxed) {
                    _ = shared.visit(manner);
                }
            };
            thread::Builder::new()
                .stack_size(256 << 10)
                .spawn(visit)
                .unwrap()
        };
        let members = (0..size).map(member).collect();
        let crowd = Self { shared, members };
        wait_for("the crowd", || (crowd.visits() >= size).then_some(()));
        crowd
    }

    pub fn visits(&self) -> usize {
        self.shared.visits.load(Relaxed)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        for member in self.members.drain(..) {
            _ = member.join();
        }
    }
}

impl Shared {
    fn visit(&self, manner: Manner) -> std::io::Result<()> {
        let (client, number) = (&self.client, self.visits.fetch_add(1, Relaxed));
        if manner == Manner::Guessing {
            let status = client
                .logged_in("prometheus", &format!("guess {number}"))
                .status();
            assert!(matches!(status, None | Some(401)), "{status:?}");
            return Ok(());
        }
        if manner == Manner::Deaf {
            let mut stream = client.connect()?;
            while !self.stop.load(Relaxed) {
                stream.write_all(client.request("/metrics").repeat(20).as_bytes())?;
                thread::sleep(Duration::from_secs(1));
            }
            return Ok(());
        }
        let mut stream = TcpStream::connect(&client.address)?;
        stream.set_read_timeout(Some(Duration::from_millis(500)))?;
        if manner == Manner::Trickling {
            stream.write_all(&self.beginning())?;
        }
        while !self.stop.load(Relaxed) {
            match stream.read(&mut [0; 4_096]) {
                Ok(0) => break,
                Err(error) if error.kind() != ErrorKind::WouldBlock => break,
                Err(_) if manner == Manner::Trickling => stream.write_all(b"x")?,
                _ => {}
            }
        }
        Ok(())
    }

    /// As much as the server will hold on to.
    fn beginning(&self) -> Vec<u8> {
        let Some(config) = self.client.tls.clone() else {
            return format!("GET /metrics HTTP/1.1\r\nPadding: {}", "x".repeat(30_000)).into();
        };
        let mut session = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        session.write_tls(&mut bytes).unwrap();
        // The head of an encrypted record of 16 KiB, and most of that.
        bytes.extend([23, 3, 3, 0x40, 0]);
        bytes.extend([0; 16_000]);
        bytes
    }
}
