//! The flags with which `jobwatt cluster` keeps the job history, and collects the nodes' journals
//! for it.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use rustls::pki_types::ServerName;

use super::privileges::NeededPrivileges;
use super::values;
use crate::model::Micros;
use crate::net::tls::TlsFiles;
use crate::sampler::history::{HistorySettings, NodeCredentialFiles, SacctSettings};

/// Last month begins up to this long ago.
const LEAST_RETENTION: Micros = Micros::from_secs(62 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum NodeScheme {
    Http,
    Https,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Job history")]
pub struct CollectionFlags {
    /// Keep the job history in this SQLite file, which is made if it is missing [default: no
    /// history]
    #[arg(
        id = "history_file",
        long = "history.file",
        env = "JOBWATT_HISTORY_FILE",
        value_name = "FILE"
    )]
    file: Option<PathBuf>,

    /// The time between two requests for a node's journal, from 100ms to 5m. A node that is
    /// stopping waits at most 30s for the next
    #[arg(
        id = "history_interval",
        long = "history.interval",
        env = "JOBWATT_HISTORY_INTERVAL",
        value_name = "TIME"
    )]
    #[arg(default_value = "20s", value_parser = values::request_time)]
    interval: Micros,

    /// Remove what is older than this from the history, such as 400d or 5y. At least 62d [default:
    /// keep everything]
    #[arg(
        long = "history.retention",
        env = "JOBWATT_HISTORY_RETENTION",
        value_name = "TIME"
    )]
    #[arg(value_parser = retention)]
    retention: Option<Micros>,

    /// How to ask the nodes. With http, a password is sent unencrypted [default: https if a
    /// certificate or a password is given, else http]
    #[arg(
        long = "history.scheme",
        env = "JOBWATT_HISTORY_SCHEME",
        value_name = "SCHEME"
    )]
    #[arg(ignore_case = true)]
    scheme: Option<NodeScheme>,

    /// A PEM file with the authority that signed the nodes' certificates [default: the system's
    /// authorities]
    #[arg(
        id = "history_ca_file",
        long = "history.ca-file",
        env = "JOBWATT_HISTORY_CA_FILE",
        value_name = "FILE"
    )]
    ca_file: Option<PathBuf>,

    /// The name in the nodes' certificate, if they share one [default: each node's NodeAddr]
    #[arg(
        long = "history.server-name",
        env = "JOBWATT_HISTORY_SERVER_NAME",
        value_name = "NAME"
    )]
    #[arg(value_parser = server_name)]
    server_name: Option<String>,

    /// A PEM file with a client certificate for the nodes
    #[arg(
        id = "history_cert_file",
        long = "history.cert-file",
        env = "JOBWATT_HISTORY_CERT_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "history_key_file")]
    cert_file: Option<PathBuf>,

    /// A PEM file with that certificate's private key
    #[arg(
        id = "history_key_file",
        long = "history.key-file",
        env = "JOBWATT_HISTORY_KEY_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "history_cert_file", hide_env_values = true)]
    key_file: Option<PathBuf>,

    /// The user for the nodes' basic authentication
    #[arg(
        id = "history_user",
        long = "history.user",
        env = "JOBWATT_HISTORY_USER",
        value_name = "NAME"
    )]
    #[arg(requires = "history_password_file", value_parser = values::name)]
    user: Option<String>,

    /// A file with that user's password
    #[arg(
        id = "history_password_file",
        long = "history.password-file",
        env = "JOBWATT_HISTORY_PASSWORD_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "history_user", hide_env_values = true)]
    password_file: Option<PathBuf>,
}

fn retention(text: &str) -> Result<Micros, String> {
    match values::duration(text) {
        Ok(time) if time >= LEAST_RETENTION => Ok(time),
        Ok(_) => Err("it must be at least 62d, or last month could not be billed. m is minutes, and M is months".into()),
        Err(_) => Err("give a number and a unit, such as 400d or 5y".into()),
    }
}

fn server_name(text: &str) -> Result<String, &'static str> {
    let name = ServerName::try_from(text.trim()).map(|_| text.trim().into());
    name.map_err(|_| "give one host name or IP address, without a port")
}

impl CollectionFlags {
    fn has_tls_settings(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some() || self.server_name.is_some()
    }

    fn has_credentials(&self) -> bool {
        self.has_tls_settings() || self.password_file.is_some()
    }

    pub fn is_https(&self) -> bool {
        (self.scheme).map_or(self.has_credentials(), |scheme| scheme == NodeScheme::Https)
    }

    /// Adds what the history needs to the privileges that are kept.
    pub fn add_needs(&self, needs: NeededPrivileges) -> NeededPrivileges {
        match &self.file {
            // sacct reads Slurm's configuration, and credentials are read again when they change.
            Some(file) => needs.and_read_any_file(true).and_history_at(file),
            None => needs,
        }
    }

    /// Returns `None` if no history is to be kept. The history itself is not touched.
    pub fn settings(
        &self,
        cluster: Option<String>,
        sacct: SacctSettings,
    ) -> Result<Option<HistorySettings>> {
        let Some(file) = &self.file else {
            ensure!(
                !self.has_credentials() && self.retention.is_none() && self.scheme.is_none(),
                "a --history.* flag is given, but no history is kept. Give --history.file too"
            );
            return Ok(None);
        };
        ensure!(
            self.is_https() || !self.has_tls_settings(),
            "a certificate for the nodes is given, but --history.scheme is http. Leave that flag out"
        );
        let files = NodeCredentialFiles {
            tls: self.is_https().then(|| TlsFiles {
                authority: self.ca_file.clone(),
                identity: self.cert_file.clone().zip(self.key_file.clone()),
            }),
            server_name: self.server_name.clone(),
            user_and_password_file: self.user.clone().zip(self.password_file.clone()),
        };
        Ok(Some(HistorySettings {
            file: file.clone(),
            cluster,
            interval: self.interval.into(),
            retention: self.retention.map(Into::into),
            credentials: files.read().map_err(|problem| anyhow!("{problem}"))?,
            sacct: Some(sacct),
        }))
    }
}
