//! The flags of the commands that query the history, Prometheus or an exporter, and the HTTP clients made from
//! them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::listeners::NODE_PORT;
use super::values;
use crate::model::Micros;
use crate::net::tls::TlsFiles;
use crate::query::history::HistoryFiles;
use crate::query::http::{QueryClient, QueryCredentials, Url};
use crate::query::prometheus::Prometheus;

/// What error messages call an exporter.
const EXPORTER: &str = "the exporter";

#[derive(Debug, Args)]
pub struct ClusterFilterFlag {
    /// Which cluster to read if Prometheus or the histories have several; '' chooses the one
    /// without a name
    #[arg(long = "cluster.name", env = "JOBWATT_CLUSTER_NAME", value_name = "NAME", value_parser = values::name)]
    cluster: Option<String>,
}

#[derive(Debug, Args)]
pub struct HistoryFilesFlag {
    /// Read the history that `jobwatt cluster` keeps. Repeatable, for several clusters
    #[arg(
        long = "history.file",
        env = "JOBWATT_HISTORY_FILE",
        value_name = "PATH"
    )]
    pub history_files: Vec<PathBuf>,
}

impl HistoryFilesFlag {
    /// `None` if no history is given.
    pub fn source(&self, filter: &ClusterFilterFlag) -> Option<HistoryFiles> {
        (!self.history_files.is_empty()).then(|| HistoryFiles {
            paths: self.history_files.clone(),
            cluster: filter.cluster.clone(),
        })
    }
}

/// How to connect to the server. Its URL is a flag of each command, and is parsed here instead of
/// by clap, whose error message would repeat a password in the URL.
#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct ClientFlags {
    /// The user for basic authentication
    #[arg(
        long = "auth.user",
        env = "JOBWATT_AUTH_USER",
        value_name = "NAME",
        requires = "password_file"
    )]
    user: Option<String>,

    /// A file with the password for basic authentication
    #[arg(
        long = "auth.password-file",
        env = "JOBWATT_AUTH_PASSWORD_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "user", hide_env_values = true)]
    password_file: Option<PathBuf>,

    /// A file that holds a bearer token
    #[arg(
        long = "auth.token-file",
        env = "JOBWATT_AUTH_TOKEN_FILE",
        value_name = "FILE"
    )]
    #[arg(conflicts_with = "user", hide_env_values = true)]
    token_file: Option<PathBuf>,

    /// A PEM file with the authority that signed the server's certificate [default: the system's
    /// authorities]
    #[arg(
        id = "tls_ca_file",
        long = "tls.ca-file",
        env = "JOBWATT_TLS_CA_FILE",
        value_name = "FILE"
    )]
    ca_file: Option<PathBuf>,

    /// A PEM file with a client certificate
    #[arg(
        id = "tls_cert_file",
        long = "tls.cert-file",
        env = "JOBWATT_TLS_CERT_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "tls_key_file")]
    cert_file: Option<PathBuf>,

    /// A PEM file with the client certificate's private key
    #[arg(
        id = "tls_key_file",
        long = "tls.key-file",
        env = "JOBWATT_TLS_KEY_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "tls_cert_file", hide_env_values = true)]
    key_file: Option<PathBuf>,

    /// How long one request may take, from 100ms to 1h
    #[arg(
        id = "query_timeout",
        long = "query.timeout",
        env = "JOBWATT_QUERY_TIMEOUT",
        value_name = "TIME"
    )]
    #[arg(default_value = "2m", value_parser = timeout)]
    timeout: Micros,
}

fn timeout(text: &str) -> Result<Micros, String> {
    values::duration_within(text, Micros::from_millis(100), Micros::from_secs(3_600), "")
}

impl ClientFlags {
    pub fn prometheus(&self, url: &str, filter: &ClusterFilterFlag) -> Result<Prometheus> {
        Ok(Prometheus::new(
            self.client("Prometheus", "--prometheus", url)?,
            filter.cluster.clone(),
        ))
    }

    pub fn exporter(&self, url: &str) -> Result<QueryClient> {
        self.client(EXPORTER, "--exporter", url)
    }

    /// `name` is what error messages call the server, and `flag` is the flag that gave `url`.
    fn client(&self, name: &'static str, flag: &str, url: &str) -> Result<QueryClient> {
        let url = match Url::parse(url) {
            Ok(url) => url,
            Err(why) => bail!("{flag} is wrong: {why}"),
        };
        ensure!(
            url.is_https() || self.ca_file.is_none() && self.cert_file.is_none(),
            "a --tls.* file is given, but {flag} is not encrypted. Begin it with https://"
        );
        let credentials = QueryCredentials {
            user_and_password_file: self.user.clone().zip(self.password_file.clone()),
            token_file: self.token_file.clone(),
            tls: TlsFiles {
                authority: self.ca_file.clone(),
                identity: self.cert_file.clone().zip(self.key_file.clone()),
            },
        };
        Ok(QueryClient::new(
            name,
            url,
            &credentials,
            self.timeout.into(),
        )?)
    }
}

/// A client for this node's exporter, at `address` or else at the default port. It sends no
/// credentials, because any user could listen on that port while the exporter is down.
pub fn local_exporter(address: Option<String>) -> Result<QueryClient> {
    let address = address.unwrap_or(format!("localhost:{NODE_PORT}"));
    let url = Url::parse(&address).map_err(anyhow::Error::msg)?;
    Ok(QueryClient::new(
        EXPORTER,
        url,
        &QueryCredentials::default(),
        Duration::from_secs(10),
    )?)
}
