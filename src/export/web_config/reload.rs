//! Loads `--web.config.file`, which sets up TLS and passwords for jobwatt's HTTP server, and
//! reloads the file when it or a certificate or key that it names changes.
//!
//! A new version is applied only if it is valid, has stopped changing, and keeps every *protection*
//! of the one in force: TLS, client certificates, a list of allowed names in those, and passwords.
//! Otherwise the last good version stays, and each bad version is logged once.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::watch;
use tracing::{info, warn};

use super::config::WebConfig;
use crate::net::file;
use crate::net::tls::{MAX_FILE_KIBIBYTES, Pem};
use crate::probe::clock;

const MAX_YAML_KIBIBYTES: u64 = 1024;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The files must stay unchanged for this long after they are read, or the new version is not
/// applied yet. A file that is only half written may be valid, and yet lack the protection that its
/// other half asks for.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// Gives the configuration in force, and signals each change to it.
pub type WebConfigUpdates = watch::Receiver<Arc<WebConfig>>;

pub struct WebConfigFile {
    path: PathBuf,
    loaded_files: LoadedFiles,
    current: watch::Sender<Arc<WebConfig>>,
}

/// The files that one attempt to load the configuration has read.
#[derive(Default)]
struct LoadedFiles(Vec<LoadedFile>);

struct LoadedFile {
    path: PathBuf,
    max_kibibytes: u64,
    /// `None` if the file could not be read. Contents are compared rather than times and sizes,
    /// because renewing a certificate may keep both, or may only swap a symbolic link.
    contents: Option<Vec<u8>>,
}

impl LoadedFiles {
    fn is_unchanged(&self) -> bool {
        (self.0.iter()).all(|it| file::read(&it.path, it.max_kibibytes).ok() == it.contents)
    }

    /// Loads the configuration at `path`, and remembers each file that is read, even if loading
    /// fails.
    fn load(&mut self, path: &Path) -> Result<WebConfig> {
        let bytes = file::read(path, MAX_YAML_KIBIBYTES);
        self.0.push(LoadedFile {
            path: path.into(),
            max_kibibytes: MAX_YAML_KIBIBYTES,
            contents: bytes.as_ref().ok().cloned(),
        });
        let bytes = bytes.map_err(|error| {
            anyhow!("cannot read it: {error}. Give a YAML file that this user can read")
        })?;
        let text =
            String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8. Save it as that"))?;
        WebConfig::parse(&text, &mut |named| {
            // A relative path starts at the folder of the YAML file.
            let named = path.parent().unwrap_or(path).join(named);
            let pem = Pem::read(&named);
            self.0.push(LoadedFile {
                path: named,
                max_kibibytes: MAX_FILE_KIBIBYTES,
                contents: pem.as_ref().ok().map(|pem| pem.bytes.clone()),
            });
            Ok(pem?)
        })
    }
}

impl WebConfigFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut loaded_files = LoadedFiles::default();
        let config = loaded_files
            .load(path)
            .with_context(|| format!("--web.config.file {path:?}"))?;
        Ok(Self {
            path: path.into(),
            loaded_files,
            current: watch::Sender::new(Arc::new(config)),
        })
    }

    pub fn config(&self) -> Arc<WebConfig> {
        self.current.borrow().clone()
    }

    /// Starts reloading on a thread of its own, so that a file system which hangs delays no scrape.
    pub fn follow(mut self) -> io::Result<WebConfigUpdates> {
        let updates = self.current.subscribe();
        let follow = move || {
            loop {
                clock::sleep_until_wall_boundary(CHECK_INTERVAL);
                if !self.loaded_files.is_unchanged() {
                    self.reload();
                }
            }
        };
        thread::Builder::new()
            .name("web-config".into())
            .spawn(follow)
            .map(|_| updates)
    }

    fn reload(&mut self) {
        let mut loaded_files = LoadedFiles::default();
        let loaded = loaded_files
            .load(&self.path)
            .and_then(|new| self.refuse_if_weaker(new));
        thread::sleep(QUIET_TIME);
        if !loaded_files.is_unchanged() {
            return;
        }
        self.loaded_files = loaded_files;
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

    /// Refuses a configuration that drops a protection, because a file that a full disk has cut
    /// short must not open the server to all.
    fn refuse_if_weaker(&self, new: WebConfig) -> Result<WebConfig> {
        for protection in self.current.borrow().protections() {
            ensure!(
                new.protections().contains(&protection),
                "it drops the need for {protection}. If that is meant, restart jobwatt"
            );
        }
        Ok(new)
    }
}
