//! `--web.config.file`, in the format of Prometheus's exporter-toolkit. Whatever it asks for and
//! jobwatt cannot do is an error, so that nothing is served less protected than was meant.

mod allowed_names;
mod reload;
mod tls;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use rustls::ServerConfig;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::net::tls::Pem;
pub use reload::{Configs, WebConfigFile};

/// A check at this cost takes over ten seconds.
const MAX_BCRYPT_COST: u32 = 18;

/// Each with the values that it may have, if they are few.
const HEADERS: [(HeaderName, &[&str]); 5] = [
    (header::CONTENT_SECURITY_POLICY, &[]),
    (header::STRICT_TRANSPORT_SECURITY, &[]),
    (header::X_CONTENT_TYPE_OPTIONS, &["nosniff"]),
    (header::X_FRAME_OPTIONS, &["deny", "sameorigin"]),
    (header::X_XSS_PROTECTION, &[]),
];

#[derive(Default)]
pub struct WebConfig {
    pub tls: Option<Arc<ServerConfig>>,
    pub needs_certificate: bool,
    takes_certificate: bool,
    needs_name: bool,
    /// Each one's bcrypt hash. With none, no password is asked for.
    pub users: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub rate_limit: Option<RateLimit>,
}

#[derive(Clone, Copy)]
pub struct RateLimit {
    pub interval: Duration,
    pub burst: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    tls_server_config: Option<tls::Section>,
    http_server_config: Option<HttpSection>,
    basic_auth_users: Option<BTreeMap<String, Option<String>>>,
    rate_limit: Option<RateSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpSection {
    http2: Option<bool>,
    headers: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateSection {
    interval: Option<String>,
    burst: Option<u32>,
}

/// Reads a file that the configuration names.
pub type ReadPem<'a> = &'a mut dyn FnMut(&Path) -> Result<Pem>;

impl WebConfig {
    pub fn parse(text: &str, read: ReadPem) -> Result<Self> {
        let document: Document = yaml(text)?;
        refuse_blanks(text)?;
        let tls = document.tls_server_config.unwrap_or_default();
        let http = document.http_server_config.unwrap_or_default();
        ensure!(
            http.http2 != Some(true),
            "http_server_config: http2 is not supported, since jobwatt speaks HTTP/1.1. Remove it, or set it to false"
        );
        let config = Self {
            takes_certificate: tls.takes_certificate(),
            needs_certificate: tls.needs_certificate(),
            needs_name: tls.needs_name(),
            tls: tls.server(read).context("tls_server_config")?,
            users: users(document.basic_auth_users.unwrap_or_default())
                .context("basic_auth_users")?,
            headers: headers(http.headers.unwrap_or_default())
                .context("http_server_config: headers")?,
            rate_limit: document
                .rate_limit
                .unwrap_or_default()
                .limit()
                .context("rate_limit")?,
        };
        // A full disk or a failed template leaves such a file, which would open the port to all.
        ensure!(
            !config.guards().is_empty()
                || !config.headers.is_empty()
                || config.rate_limit.is_some(),
            "it has no settings in it. Fill it in, or start jobwatt without --web.config.file"
        );
        Ok(config)
    }

    /// Whether a client has any way to prove who it is.
    pub fn can_authenticate(&self) -> bool {
        self.takes_certificate || !self.users.is_empty()
    }

    /// The ways in which it keeps people out.
    pub fn guards(&self) -> Vec<&'static str> {
        let all = [
            (self.tls.is_some(), "TLS"),
            (self.needs_certificate, "a client certificate"),
            (self.needs_name, "one of client_allowed_sans"),
            (!self.users.is_empty(), "a password"),
        ];
        all.into_iter()
            .filter_map(|(is_on, guard)| is_on.then_some(guard))
            .collect()
    }
}

/// A template that has failed leaves a key without a value, which would read as no protection.
fn refuse_blanks(text: &str) -> Result<()> {
    let sections: BTreeMap<String, Option<BTreeMap<String, Option<IgnoredAny>>>> = yaml(text)?;
    for name in ["tls_server_config", "basic_auth_users"] {
        ensure!(
            sections.get(name).is_none_or(Option::is_some),
            "{name} has nothing in it. Fill it in, or remove it"
        );
    }
    for (key, value) in sections
        .get("tls_server_config")
        .into_iter()
        .flatten()
        .flatten()
    {
        ensure!(
            value.is_some(),
            "tls_server_config: {key} has no value. Give one, or remove it"
        );
    }
    Ok(())
}

fn yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    // An excerpt could show a key or a hash.
    let options = serde_saphyr::options! { with_snippet: false };
    let parsed = serde_saphyr::from_str_with_options::<Option<T>>(text, options);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let words = cause
            .split_whitespace()
            .map(|word| match may_be_secret(word) {
                true => "[hidden]".into(),
                false => word.replace(char::is_control, "?"),
            });
        anyhow!(
            "{}. Check the spelling and the indentation against security.md in the manual",
            Vec::from_iter(words).join(" ")
        )
    })
}

/// A hash, or a line of a key, can end up where a name belongs. No name here is so long.
fn may_be_secret(word: &str) -> bool {
    word.len() > 40
}

fn users(given: BTreeMap<String, Option<String>>) -> Result<BTreeMap<String, String>> {
    let check = |(name, hash): (String, Option<String>)| {
        ensure!(
            !name.contains(':'),
            "a user's name has a colon in it. Write NAME: HASH, with a space after the colon"
        );
        let hash = hash.unwrap_or_default().trim().to_owned();
        match hash
            .parse::<bcrypt::HashParts>()
            .map(|parts| parts.get_cost())
        {
            Ok(4..=MAX_BCRYPT_COST) => Ok((name, hash)),
            _ => bail!(
                "the password of {name:?} is not a bcrypt hash with a cost from 4 to {MAX_BCRYPT_COST}. Make one with: htpasswd -nBC 10 '' | tr -d ':'"
            ),
        }
    };
    given.into_iter().map(check).collect()
}

fn headers(given: BTreeMap<String, Option<String>>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let mut known = HEADERS.into_iter();
        let Some((header, choices)) =
            known.find(|(known, _)| name.eq_ignore_ascii_case(known.as_str()))
        else {
            let names = HEADERS.map(|(name, _)| name.to_string()).join(", ");
            bail!("{name:?} cannot be set. Give some of {names}");
        };
        let value = Vec::from_iter(value.iter().flat_map(|text| text.split_whitespace())).join(" ");
        if value.is_empty() {
            continue;
        }
        ensure!(
            choices.is_empty()
                || choices
                    .iter()
                    .any(|choice| value.eq_ignore_ascii_case(choice)),
            "{name} cannot be {value:?}. Give {}",
            choices.join(" or ")
        );
        let value = HeaderValue::from_str(&value);
        headers.append(
            header,
            value.map_err(|_| anyhow!("{name} has a control character in it. Remove it"))?,
        );
    }
    Ok(headers)
}

impl RateSection {
    fn limit(self) -> Result<Option<RateLimit>> {
        let interval = self.interval.as_deref().map(humantime::parse_duration);
        match (interval, self.burst) {
            (None, None) | (Some(Ok(Duration::ZERO)), _) => Ok(None),
            (Some(Ok(interval)), Some(burst @ 1..)) if interval.as_secs() <= 86_400 => {
                Ok(Some(RateLimit { interval, burst }))
            }
            _ => bail!("give an interval of up to a day, such as 1s, and a burst of 1 or more"),
        }
    }
}
