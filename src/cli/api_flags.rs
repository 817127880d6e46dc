//! The flags with which `jobwatt cluster` answers users' questions about their jobs.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use hyper::header::HeaderName;
use hyper::http::uri::Authority;

use super::cost_flags::CostFlags;
use super::query_flags::MungeFlag;
use crate::api::{AccessCache, ApiRoutes, CallerIdentifier, SitePrices, TrustedProxy};
use crate::net::file;

/// Whoever guesses the proxy's secret can be any user.
const LEAST_SECRET_CHARACTERS: usize = 24;

#[derive(Debug, Args)]
#[command(next_help_heading = "The API for users")]
pub struct ApiFlags {
    /// Answer no user's questions, although a history is kept
    #[arg(long = "api.disable", env = "JOBWATT_API_DISABLE", value_parser = BoolishValueParser::new())]
    is_disabled: bool,

    /// Further names that users give in --server, as NAME or NAME:PORT [default: only this machine's
    /// host name and addresses]
    #[arg(long = "api.hosts", env = "JOBWATT_API_HOSTS", value_name = "LIST")]
    #[arg(value_delimiter = ',', value_parser = host)]
    hosts: Vec<String>,

    /// A file with the secret that a proxy sends as a bearer token. That proxy may name any user
    #[arg(long = "api.proxy-secret-file", env = "JOBWATT_API_PROXY_SECRET_FILE")]
    #[arg(value_name = "FILE", hide_env_values = true)]
    proxy_secret_file: Option<PathBuf>,

    /// The header in which that proxy names the user
    #[arg(long = "api.proxy-user-header", env = "JOBWATT_API_PROXY_USER_HEADER")]
    #[arg(value_name = "NAME", default_value = "X-Remote-User")]
    proxy_user_header: HeaderName,

    #[command(flatten)]
    munge: MungeFlag,

    #[command(flatten)]
    cost: CostFlags,
}

fn host(text: &str) -> Result<String, &'static str> {
    let parsed = text
        .trim()
        .parse::<Authority>()
        .map(|host| host.to_string());
    parsed.map_err(|_| "give a host name or NAME:PORT, without http://")
}

impl ApiFlags {
    /// Reads the files that the flags name. Returns `None` if there is to be no API, and otherwise
    /// what makes its routes.
    pub fn prepare(
        &self,
        history: Option<&Path>,
    ) -> Result<Option<impl FnOnce(AccessCache) -> ApiRoutes + use<>>> {
        ensure!(
            history.is_some() || self.proxy_secret_file.is_none() && self.hosts.is_empty(),
            "an --api.* flag is given, but the API answers from the history. Give --history.file too"
        );
        let Some(history) = history.filter(|_| !self.is_disabled).map(PathBuf::from) else {
            return Ok(None);
        };
        let proxy = self
            .proxy_secret_file
            .as_deref()
            .map(|file| self.proxy(file))
            .transpose()?;
        let identifier = CallerIdentifier::new(self.munge.munge(), proxy, self.hosts.clone());
        let cost = self.cost.clone();
        let prices = SitePrices::new(move || cost.read())?;
        Ok(Some(move |access| {
            ApiRoutes::new(history, identifier, access, prices)
        }))
    }

    fn proxy(&self, secret_file: &Path) -> Result<TrustedProxy> {
        let secret = file::read_secret(secret_file, "--api.proxy-secret-file")
            .map_err(|problem| anyhow!("{problem}"))?;
        ensure!(
            secret.trim().len() >= LEAST_SECRET_CHARACTERS,
            "the secret in --api.proxy-secret-file has under {LEAST_SECRET_CHARACTERS} characters, so it could be guessed. Make one with `openssl rand -hex 32`"
        );
        Ok(TrustedProxy::new(
            secret.trim(),
            self.proxy_user_header.clone(),
        ))
    }
}
