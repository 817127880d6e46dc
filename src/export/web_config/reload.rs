//! Following the configuration, and the files that it names, as they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::watch;
use tracing::{info, warn};

use super::WebConfig;
use crate::net::file;
use crate::net::tls::{MAX_FILE_KIBIBYTES, Pem};

const MAX_KIBIBYTES: u64 = 1024;
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// Half of a file that is being written may be valid, and lack what the rest asks for.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// The configuration in force, and word of each new one.
pub type Configs = watch::Receiver<Arc<WebConfig>>;

pub struct WebConfigFile {
    path: PathBuf,
    seen: Seen,
    current: watch::Sender<Arc<WebConfig>>,
}

/// What each file held. Contents, because a renewal may keep the time and size, or swap a link.
#[derive(Default)]
struct Seen(Vec<(PathBuf, u64, Option<Vec<u8>>)>);

impl Seen {
    fn is_unchanged(&self) -> bool {
        (self.0.iter()).all(|(path, most, bytes)| file::read(path, *most).ok() == *bytes)
    }

    fn load(&mut self, path: &Path) -> Result<WebConfig> {
        let bytes = file::read(path, MAX_KIBIBYTES);
        self.0
            .push((path.into(), MAX_KIBIBYTES, bytes.as_ref().ok().cloned()));
        let bytes = bytes.map_err(|error| {
            anyhow!("cannot read it: {error}. Give a YAML file that this user can read")
        })?;
        let text =
            String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8. Save it as that"))?;
        WebConfig::parse(&text, &mut |named| {
            let named = path.parent().unwrap_or(path).join(named);
            let pem = Pem::read(&named);
            let bytes = pem.as_ref().ok().map(|pem| pem.bytes.clone());
            self.0.push((named, MAX_FILE_KIBIBYTES, bytes));
            Ok(pem?)
        })
    }
}

impl WebConfigFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut seen = Seen::default();
        let config = seen
            .load(path)
            .with_context(|| format!("--web.config.file {path:?}"))?;
        Ok(Self {
            path: path.into(),
            seen,
            current: watch::Sender::new(Arc::new(config)),
        })
    }

    pub fn config(&self) -> Arc<WebConfig> {
        self.current.borrow().clone()
    }

    /// On a thread of its own, so that a file system which hangs holds up no scrape.
    pub fn follow(mut self) -> io::Result<Configs> {
        let configs = self.current.subscribe();
        let follow = move || {
            loop {
                thread::sleep(LOOK_INTERVAL);
                if !self.seen.is_unchanged() {
                    self.reload();
                }
            }
        };
        thread::Builder::new()
            .name("web-config".into())
            .spawn(follow)
            .map(|_| configs)
    }

    fn reload(&mut self) {
        let mut seen = Seen::default();
        let loaded = seen.load(&self.path).and_then(|new| self.no_more_open(new));
        thread::sleep(SETTLING_TIME);
        if !seen.is_unchanged() {
            return;
        }
        self.seen = seen;
        match loaded {
            Ok(config) => {
                self.current.send_replace(Arc::new(config));
                info!("reloaded {:?}", self.path);
            }
            Err(error) => warn!(
                "keeping the last good web configuration. {:?}: {error:#}",
                self.path
            ),
        }
    }

    /// A file that a full disk has emptied or cut short must not open the server to all.
    fn no_more_open(&self, new: WebConfig) -> Result<WebConfig> {
        for guard in self.current.borrow().guards() {
            ensure!(
                new.guards().contains(&guard),
                "it drops the need for {guard}. If that is meant, restart jobwatt"
            );
        }
        Ok(new)
    }
}
