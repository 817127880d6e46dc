//! A private authority, with a certificate for a server on loopback and one for a client.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// `ca.pem`, `server.pem`, `server.key`, `client.pem` and `client.key`.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let made = Self(TempDir::new().unwrap());
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "Test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        fs::write(made.path("ca.pem"), authority.pem()).unwrap();
        for role in ["server", "client"] {
            let (key, names) = (KeyPair::generate().unwrap(), ["localhost", "127.0.0.1"]);
            let wanted = CertificateParams::new(names.map(String::from)).unwrap();
            let certificate = wanted.signed_by(&key, &authority).unwrap();
            fs::write(made.path(&format!("{role}.pem")), certificate.pem()).unwrap();
            fs::write(made.path(&format!("{role}.key")), key.serialize_pem()).unwrap();
        }
        made
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}
