//! Whom a client trusts, and who it says it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error, InconsistentKeys, RootCertStore};

/// Several times a system's whole list of authorities.
const MAX_FILE: u64 = 4 << 20;

/// What rustls says of a server's certificate from a plain `openssl req -x509`, and the remedy.
pub const SELF_SIGNED: (&str, &str) = (
    "CaUsedAsEndEntity",
    "The server's certificate is an authority's. Make it again with -addext basicConstraints=CA:FALSE.",
);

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
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions();
        let config = config.expect("ring has them").with_root_certificates(roots);
        let Some((certificate, key)) = &self.identity else {
            return Ok(config.with_no_client_auth());
        };
        let key = provider.key_provider.load_private_key(private_key(key)?).map_err(|_| {
            TlsError("the client's key is of a kind that cannot be used. Give one of RSA, P-256, P-384 or Ed25519".into())
        })?;
        let identity = CertifiedKey::new(certificates(certificate)?, key);
        // Any other complaint is for the server to make, which may take a certificate of version 1.
        if let Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) = identity.keys_match() {
            return Err(TlsError(format!(
                "the client's key does not belong to {certificate:?}. Give a certificate and its own key"
            )));
        }
        Ok(config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    // It would be repeated in a message, and may be a key.
    // `LS0tLS1CRUdJT` is how PEM begins in Base64.
    let text = path.to_string_lossy();
    if ["-----BEGIN", "LS0tLS1CRUdJT", "\n"]
        .iter()
        .any(|mark| text.contains(mark))
    {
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
