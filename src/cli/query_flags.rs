//! The flags of the commands that query the history, the cluster role, Prometheus or an exporter, and the HTTP clients made from
//! them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

use super::cost_flags::CostFlags;
use super::listeners::NODE_PORT;
use super::values;
use crate::api::{ApiClient, ApiQuery, Munge};
use crate::model::Micros;
use crate::net::tls::TlsFiles;
use crate::query::OwnerFilter;
use crate::query::history::{HistoryFiles, ReadingLimits};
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

impl ClusterFilterFlag {
    /// The part of a question to the cluster role that every command has.
    pub fn query_with(&self, cost: &CostFlags) -> Result<ApiQuery> {
        Ok(ApiQuery {
            cluster: self.cluster.clone(),
            ..cost.as_query()?
        })
    }
}

#[derive(Debug, Args)]
pub struct OwnerFilterFlags {
    /// Only the jobs of these accounts
    #[arg(long = "account", env = "JOBWATT_ACCOUNT", value_name = "LIST", value_delimiter = ',', value_parser = name_in_list)]
    accounts: Vec<String>,

    /// Only the jobs of these users
    #[arg(long = "user", env = "JOBWATT_USER", value_name = "LIST", value_delimiter = ',', value_parser = name_in_list)]
    users: Vec<String>,

    /// Only the jobs in these partitions
    #[arg(long = "partition", env = "JOBWATT_PARTITION", value_name = "LIST", value_delimiter = ',', value_parser = name_in_list)]
    partitions: Vec<String>,
}

fn name_in_list(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim().to_owned()).filter(|name| !name.is_empty());
    name.ok_or("give names with commas between them")
}

impl OwnerFilterFlags {
    pub fn filter(&self) -> OwnerFilter {
        OwnerFilter {
            accounts: self.accounts.clone(),
            users: self.users.clone(),
            partitions: self.partitions.clone(),
        }
    }

    pub fn added_to(&self, query: ApiQuery) -> ApiQuery {
        let list = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
        ApiQuery {
            account: list(&self.accounts),
            user: list(&self.users),
            partition: list(&self.partitions),
            ..query
        }
    }
}

#[derive(Debug, Args)]
pub struct MungeFlag {
    /// The socket of munged [default: MUNGE's own]
    #[arg(
        long = "munge.socket",
        env = "JOBWATT_MUNGE_SOCKET",
        value_name = "PATH"
    )]
    munge_socket: Option<PathBuf>,
}

impl MungeFlag {
    pub fn munge(&self) -> Munge {
        Munge {
            socket: self.munge_socket.clone(),
        }
    }
}

#[derive(Debug, Args)]
pub struct ServerFlags {
    /// Ask the cluster role at this URL for the jobs that Slurm lets you see. MUNGE proves who you are
    #[arg(
        long,
        env = "JOBWATT_SERVER",
        value_name = "URL",
        hide_env_values = true
    )]
    pub server: Option<String>,

    #[command(flatten)]
    munge: MungeFlag,
}

impl ServerFlags {
    /// `None` if no server is given. The `--auth.*` flags are for other servers, and are not sent.
    pub fn client(&self, flags: &ClientFlags) -> Result<Option<ApiClient>> {
        let Some(url) = &self.server else {
            return Ok(None);
        };
        Ok(Some(ApiClient {
            http: flags.client("the cluster role", "--server", url, flags.tls_only())?,
            munge: self.munge.munge(),
        }))
    }
}

/// Which of the flags with these ids were typed. A site may set a source's variable for every user, and
/// a source that is typed replaces it.
pub fn typed<const N: usize>(matches: &ArgMatches, ids: [&str; N]) -> [bool; N] {
    ids.map(|id| matches.value_source(id) == Some(ValueSource::CommandLine))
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
            limits: ReadingLimits::default(),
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
            self.client("Prometheus", "--prometheus", url, self.credentials())?,
            filter.cluster.clone(),
        ))
    }

    pub fn exporter(&self, url: &str) -> Result<QueryClient> {
        self.client(EXPORTER, "--exporter", url, self.credentials())
    }

    pub fn local_exporter(&self) -> Result<QueryClient> {
        let mut client = local_exporter(None)?;
        client.timeout = client.timeout.min(self.timeout.into());
        Ok(client)
    }

    pub fn limit_timeout(&mut self, most: Micros) {
        self.timeout = self.timeout.min(most);
    }

    fn tls_only(&self) -> QueryCredentials {
        QueryCredentials {
            tls: TlsFiles {
                authority: self.ca_file.clone(),
                identity: self.cert_file.clone().zip(self.key_file.clone()),
            },
            ..QueryCredentials::default()
        }
    }

    fn credentials(&self) -> QueryCredentials {
        QueryCredentials {
            user_and_password_file: self.user.clone().zip(self.password_file.clone()),
            token_file: self.token_file.clone(),
            ..self.tls_only()
        }
    }

    /// `name` is what error messages call the server, and `flag` is the flag that gave `url`.
    fn client(
        &self,
        name: &'static str,
        flag: &str,
        url: &str,
        credentials: QueryCredentials,
    ) -> Result<QueryClient> {
        let url = match Url::parse(url) {
            Ok(url) => url,
            Err(why) => bail!("{flag} is wrong: {why}"),
        };
        ensure!(
            url.is_https() || self.ca_file.is_none() && self.cert_file.is_none(),
            "a --tls.* file is given, but {flag} is not encrypted. Begin it with https://"
        );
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
