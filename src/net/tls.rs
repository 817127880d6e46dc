//! Certificates and keys, and whom a client trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error, InconsistentKeys, RootCertStore};

use super::file;

/// Several times a system's whole list of authorities.
pub const MAX_FILE_KIBIBYTES: u64 = 4096;

/// What rustls says of a server's certificate from a plain `openssl req -x509`, and the remedy.
pub const SELF_SIGNED: (&str, &str) = (
    "CaUsedAsEndEntity",
    "The server's certificate is an authority's. Make it again with -addext basicConstraints=CA:FALSE.",
);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

#[allow(
    deprecated,
    reason = "it only lacks post-quantum key exchange, and the other provider is far larger"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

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
        let roots = match &self.authority {
            Some(path) => Pem::read(path)?.authorities()?,
            None => system_authorities()?,
        };
        let config = ClientConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions();
        let config = config.expect("ring has them").with_root_certificates(roots);
        let Some((certificate, key)) = &self.identity else {
            return Ok(config.with_no_client_auth());
        };
        let key = Pem::read(key)?;
        Ok(config.with_client_cert_resolver(Pem::read(certificate)?.identity(&key)?))
    }
}

fn system_authorities() -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    match roots.is_empty() {
        false => Ok(roots),
        true => Err(TlsError(
            "this system has no certificate authorities. Install ca-certificates, or name a CA file".into(),
        )),
    }
}

pub struct Pem {
    /// Where it is from, for messages.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Pem {
    pub fn read(path: &Path) -> Result<Self, TlsError> {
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
        let name = format!("{path:?}");
        match file::read(path, MAX_FILE_KIBIBYTES) {
            Ok(bytes) => Ok(Self { name, bytes }),
            Err(error) => Err(TlsError(format!(
                "cannot read {name}: {error}. Give a PEM file that this user can read"
            ))),
        }
    }

    pub fn authorities(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates()?);
        match roots.is_empty() {
            false => Ok(roots),
            true => Err(TlsError(format!(
                "no certificate in {} is valid. Give the authority's certificate in PEM form",
                self.name
            ))),
        }
    }

    /// This certificate with its key.
    pub fn identity(&self, key: &Self) -> Result<Arc<SingleCertAndKey>, TlsError> {
        let signer = provider().key_provider.load_private_key(key.private_key()?);
        let signer = signer.map_err(|_| {
            TlsError(format!(
                "the key in {} is of a kind that cannot be used. Give one of RSA with 2048 to 4096 bits, P-256, P-384 or Ed25519",
                key.name
            ))
        })?;
        let identity = CertifiedKey::new(self.certificates()?, signer);
        // Any other complaint is for the other side to make, which may take a certificate of version 1.
        if let Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) = identity.keys_match() {
            return Err(TlsError(format!(
                "the key in {} does not belong to {}. Give a certificate and its own key, with any authorities after that certificate",
                key.name, self.name
            )));
        }
        Ok(Arc::new(SingleCertAndKey::from(identity)))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.bytes).collect();
        found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
            TlsError(format!(
                "{} holds no readable certificate. Give a PEM file, which has a line -----BEGIN CERTIFICATE-----",
                self.name
            ))
        })
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(&self.bytes).map_err(|_| {
            TlsError(format!(
                "{} holds no readable private key. Give a PEM file without a passphrase",
                self.name
            ))
        })
    }
}
