//! The flags of the commands that ask a server, and of those that put a price on energy.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::serve::NODE_PORT;
use super::values;
use crate::model::Micros;
use crate::net::tls::TlsFiles;
use crate::query::http::{Client, Credentials, Url};
use crate::query::prometheus::Prometheus;
use crate::report::cost::Assumptions;

pub const EXPORTER: &str = "the exporter";

/// URLs stay text until they are checked here, because clap's errors would repeat a password in one.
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

    /// A file that holds that user's password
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

    /// The authority, in PEM form, that signed the server's certificate [default: the system's]
    #[arg(
        id = "tls_ca_file",
        long = "tls.ca-file",
        env = "JOBWATT_TLS_CA_FILE",
        value_name = "FILE"
    )]
    ca_file: Option<PathBuf>,

    /// A client certificate, in PEM form
    #[arg(
        id = "tls_cert_file",
        long = "tls.cert-file",
        env = "JOBWATT_TLS_CERT_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "tls_key_file")]
    cert_file: Option<PathBuf>,

    /// Its private key, in PEM form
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
    pub fn prometheus(&self, url: &str, cluster: Option<&String>) -> Result<Prometheus> {
        Ok(Prometheus::new(
            self.client("Prometheus", "--prometheus", url)?,
            cluster.cloned(),
        ))
    }

    pub fn exporter(&self, url: &str) -> Result<Client> {
        self.client(EXPORTER, "--exporter", url)
    }

    fn client(&self, name: &'static str, flag: &str, url: &str) -> Result<Client> {
        let url = match Url::parse(url) {
            Ok(url) => url,
            Err(why) => bail!("{flag} is wrong: {why}"),
        };
        ensure!(
            url.is_https() || self.ca_file.is_none() && self.cert_file.is_none(),
            "a --tls.* file is given, but {flag} is not encrypted. Begin it with https://"
        );
        let credentials = Credentials {
            user_and_password_file: self.user.clone().zip(self.password_file.clone()),
            token_file: self.token_file.clone(),
            tls: TlsFiles {
                authority: self.ca_file.clone(),
                identity: self.cert_file.clone().zip(self.key_file.clone()),
            },
        };
        Ok(Client::new(name, url, &credentials, self.timeout.into())?)
    }
}

/// It is sent no credentials: any user could listen there while the exporter is down.
pub fn local_exporter(address: Option<String>) -> Result<Client> {
    let address = address.unwrap_or(format!("localhost:{NODE_PORT}"));
    let url = Url::parse(&address).map_err(anyhow::Error::msg)?;
    Ok(Client::new(
        EXPORTER,
        url,
        &Credentials::default(),
        Duration::from_secs(10),
    )?)
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Cost")]
pub struct CostFlags {
    /// The site's power usage effectiveness, from 1 to 5, which energy is multiplied by
    #[arg(long, env = "JOBWATT_PUE", value_name = "FACTOR", value_parser = pue)]
    pue: Option<f64>,

    /// Grams of CO2e for each kWh, up to 2000
    #[arg(long, env = "JOBWATT_CARBON_INTENSITY", value_name = "GRAMS", value_parser = grams)]
    carbon_intensity: Option<f64>,

    /// The price of a kWh, with its currency or not: 0.25, '0.25 EUR' or -0.02
    #[arg(long, env = "JOBWATT_PRICE", value_name = "PRICE", value_parser = price, allow_hyphen_values = true)]
    price: Option<(f64, Option<String>)>,
}

fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("give a number from {least} to {most}, with a point for decimals"))
}

fn pue(text: &str) -> Result<f64, String> {
    number(text, 1.0, 5.0)
}

fn grams(text: &str) -> Result<f64, String> {
    number(text, 0.0, 2_000.0)
}

fn price(text: &str) -> Result<(f64, Option<String>), String> {
    let text = text.trim().trim_end_matches("/kWh");
    let is_currency = |c: char| !(c.is_ascii_digit() || c.is_control() || ".,-/".contains(c));
    let amount = text.trim_matches(is_currency);
    let currency = text.replacen(amount, "", 1).trim().to_owned();
    if currency.to_lowercase().contains("wh") {
        return Err("give the price of one kWh, without that unit, as in '0.25 EUR'".into());
    }
    if currency.chars().count() > 12 {
        return Err("give a short name for the currency, as in '0.25 EUR'".into());
    }
    Ok((
        number(amount, -1e6, 1e6)?,
        Some(currency).filter(|name| !name.is_empty()),
    ))
}

impl CostFlags {
    pub fn assumptions(&self) -> Assumptions {
        let (price_per_kwh, currency) = self.price.clone().unzip();
        Assumptions {
            pue: self.pue,
            carbon_grams_per_kwh: self.carbon_intensity,
            price_per_kwh,
            currency: currency.flatten(),
        }
    }
}
