//! Whom a client trusts, and who it says it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// Several times a system's whole list of authorities.
const MAX_FILE: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// PEM files.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// Without it, the system's authorities are trusted.
    pub authority: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub fn client(&self) -> Result<ClientConfig, TlsError> {
        let ca_file = self.authority.as_deref();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match ca_file {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(TlsError(match ca_file {
            Some(path) => format!("no certificate in {path:?} is valid. Give the authority's certificate in PEM form"),
            None => "this system has no certificate authorities. Install ca-certificates, or name a CA file".into(),
        }));
        }
        #[allow(
            deprecated,
            reason = "it only lacks post-quantum key exchange, and the other provider is far larger"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.expect("ring has them").with_root_certificates(roots);
        let Some((certificate, key)) = &self.identity else {
            return Ok(config.with_no_client_auth());
        };
        let identified =
            config.with_client_auth_cert(certificates(certificate)?, private_key(key)?);
        identified.map_err(|error| TlsError(format!("the key {key:?} cannot be used with {certificate:?}: {error}. Give a certificate and its own key")))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    // It would be repeated in a message, and may be a key.
    if path.to_string_lossy().contains("-----BEGIN") {
        return Err(TlsError(
            "a PEM file's content is given in the place of its path. Give the path".into(),
        ));
    }
    let unreadable = |error| {
        TlsError(format!(
            "cannot read {path:?}: {error}. Give a PEM file that this user can read"
        ))
    };
    let found = std::fs::metadata(path).map_err(unreadable)?;
    if !found.is_file() || found.len() > MAX_FILE {
        return Err(TlsError(format!(
            "{path:?} is not a plain file of at most 4 MiB. Give a PEM file"
        )));
    }
    let bytes = std::fs::read(path).map_err(unreadable)?;
    Ok((bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).to_vec())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        TlsError(format!(
            "{path:?} holds no readable certificate. Give a PEM file, which has a line -----BEGIN CERTIFICATE-----"
        ))
    })
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(|_| {
        TlsError(format!(
            "{path:?} holds no readable private key. Give a PEM file without a passphrase"
        ))
    })
}
