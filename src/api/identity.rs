//! Finds out which of the cluster's users has sent a request. There are two proofs, both in the
//! `Authorization` header: a MUNGE credential, or the secret of a proxy that names the user in another
//! header. Nothing else that a client sends is believed.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use ring::hmac;
use ring::rand::SystemRandom;
use tokio::sync::Semaphore;
use tracing::warn;

use super::munge::{self, DecodeFailure, Munge};
use super::refusal::ApiRefusal;
use crate::log_once::LogOnce;
use crate::probe::machine;

/// Anybody can make the cluster role run unmunge, so only this many run at once.
const MOST_DECODERS: usize = 4;
/// This holds wrong credentials to 100 a second.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(40);
const DECODE_TIMEOUT: Duration = Duration::from_secs(5);
const LOG_PERIOD: Duration = Duration::from_secs(600);
const MOST_NAME_BYTES: usize = 256;

pub struct TrustedProxy {
    /// Comparing keyed digests takes the same time wherever a guess differs from the secret.
    key: hmac::Key,
    secret: hmac::Tag,
    user_header: HeaderName,
}

impl TrustedProxy {
    pub fn new(secret: &str, user_header: HeaderName) -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        let key = key.expect("the kernel has random numbers");
        Self {
            secret: hmac::sign(&key, secret.as_bytes()),
            key,
            user_header,
        }
    }

    fn user(&self, secret: &str, headers: &HeaderMap) -> Result<String, ApiRefusal> {
        (hmac::verify(&self.key, secret.as_bytes(), self.secret.as_ref()))
            .map_err(|_| wrong_secret())?;
        // A proxy that adds its header to the browser's own, instead of replacing that, sends two
        // values or a list. Apache writes `(null)` for a user who has not logged in.
        let is_name = |name: &&str| {
            (1..=MOST_NAME_BYTES).contains(&name.len())
                && !name.contains([',', '('])
                && !name.contains(char::is_control)
        };
        let name = only_value(headers, &self.user_header).filter(is_name);
        name.map(String::from).ok_or_else(|| {
            let header = &self.user_header;
            ApiRefusal::unidentified(format_args!("the proxy named no user, or several. Have it set the header {header} to one user's name"))
        })
    }
}

fn wrong_secret() -> ApiRefusal {
    ApiRefusal::unidentified(
        "the bearer token is not the secret of a proxy. Send the one in the cluster role's --api.proxy-secret-file",
    )
}

fn only_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    let [value] = Vec::from_iter(headers.get_all(name))[..] else {
        return None;
    };
    str::from_utf8(value.as_bytes()).ok().map(str::trim)
}

pub struct CallerIdentifier {
    munge: Munge,
    proxy: Option<TrustedProxy>,
    /// The names by which clients reach this server, besides its own.
    aliases: Vec<String>,
    decoders: Arc<Semaphore>,
    log: Mutex<LogOnce>,
}

impl CallerIdentifier {
    pub fn new(munge: Munge, proxy: Option<TrustedProxy>, aliases: Vec<String>) -> Self {
        Self {
            munge,
            proxy,
            aliases,
            decoders: Arc::new(Semaphore::new(MOST_DECODERS)),
            log: Mutex::new(LogOnce::every(LOG_PERIOD)),
        }
    }

    /// Returns the user's name. `local` is the address to which the client has connected.
    pub async fn identify(&self, request: &Parts, local: SocketAddr) -> Result<String, ApiRefusal> {
        let proof =
            only_value(&request.headers, &header::AUTHORIZATION).and_then(|it| it.split_once(' '));
        match proof {
            Some((scheme, credential)) if scheme.eq_ignore_ascii_case(munge::SCHEME) => {
                self.by_munge(credential.trim(), request, local).await
            }
            Some((scheme, secret)) if scheme.eq_ignore_ascii_case("Bearer") => {
                let proxy = self.proxy.as_ref().ok_or_else(wrong_secret)?;
                proxy.user(secret.trim(), &request.headers)
            }
            _ => Err(ApiRefusal::unidentified(
                "the request does not prove who you are. Use `jobwatt jobs --server URL`, or your site's portal",
            )),
        }
    }

    async fn by_munge(
        &self,
        credential: &str,
        request: &Parts,
        local: SocketAddr,
    ) -> Result<String, ApiRefusal> {
        let host = only_value(&request.headers, &header::HOST).unwrap_or_default();
        if !self.is_own_host(host, local) {
            return Err(ApiRefusal::unidentified(
                "the MUNGE credential is for a host or port that is not the cluster role's own. Use its host name, or have the administrator add this one to --api.hosts",
            ));
        }
        let target = request.uri.path_and_query().map_or("", |it| it.as_str());
        let turn = self.decoders.clone().acquire_owned().await;
        let payload = munge::payload(host, target);
        let decoded = self
            .munge
            .decode(credential, &payload, DECODE_TIMEOUT)
            .await;
        if decoded.is_err() {
            // A task of its own keeps the turn even if the client hangs up.
            tokio::spawn(async move {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                drop(turn);
            });
        }
        decoded.map_err(|failure| match failure {
            DecodeFailure::Credential(why) => ApiRefusal::unidentified(format_args!("the MUNGE credential {why}")),
            DecodeFailure::Daemon(problem) => {
                if self.log.lock().unwrap_or_else(PoisonError::into_inner).is_due(()) {
                    warn!("users cannot be identified: {problem}");
                }
                ApiRefusal::unavailable("the cluster role cannot check MUNGE credentials. Its log tells the administrator why")
            }
        })
    }

    /// A credential is bound to its `Host` header, which the client chooses. Without this check, any
    /// server that got one could pass it on to this one, and read the answer.
    fn is_own_host(&self, host: &str, local: SocketAddr) -> bool {
        let Ok(authority) = host.parse::<Authority>() else {
            return false;
        };
        let (name, address) = (authority.host(), local.ip().to_canonical());
        let is_own_name = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(given) => given.to_canonical() == address,
            Err(_) if name.eq_ignore_ascii_case("localhost") => address.is_loopback(),
            Err(_) => (name.split('.').next())
                .is_some_and(|it| it.eq_ignore_ascii_case(&machine::short_host_name())),
        };
        let is_own_port = (authority.port_u16())
            .map_or([80, 443].contains(&local.port()), |port| {
                port == local.port()
            });
        let is_alias =
            |alias: &String| alias.eq_ignore_ascii_case(name) || alias.eq_ignore_ascii_case(host);
        is_own_name && is_own_port || self.aliases.iter().any(is_alias)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_taken_only_for_this_server_s_own_names_and_port() {
        let aliases = vec!["energy.example".into(), "portal.example:8443".into()];
        let identifier = CallerIdentifier::new(Munge { socket: None }, None, aliases);
        let is_own =
            |host: &str| identifier.is_own_host(host, "[::ffff:192.0.2.1]:10307".parse().unwrap());
        let own = machine::short_host_name();
        for host in [
            "192.0.2.1:10307",
            "Energy.example:443",
            "portal.example:8443",
            &format!("{own}.example:10307"),
        ] {
            assert!(is_own(host), "{host}");
        }
        for host in [
            "",
            "192.0.2.2:10307",
            "192.0.2.1:1",
            "192.0.2.1",
            "localhost:10307",
            "portal.example:1",
            &format!("x{own}:10307"),
        ] {
            assert!(!is_own(host), "{host}");
        }
    }
}
