//! A private authority, with a certificate for a server on loopback and one for a client.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::tree::replace_file;

/// Parts of a web configuration. The second goes on from the first.
pub const TLS: &str = "tls_server_config:\n  cert_file: server.pem\n  key_file: server.key\n";
pub const MUTUAL: &str =
    "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.pem\n";

/// The part of a web configuration that lets the user `prometheus` in.
pub fn password_part(password: &str, cost: u32) -> String {
    format!(
        "basic_auth_users:\n  prometheus: {}\n",
        bcrypt::hash(password, cost).unwrap()
    )
}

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

    /// A web configuration beside the certificates.
    pub fn web_config(&self, text: &str) -> PathBuf {
        replace_file(&self.path("web.yml"), text);
        self.path("web.yml")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}
