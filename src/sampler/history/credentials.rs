//! The certificates and the password with which the nodes are asked for their journals.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::ClientConfig;

use crate::model::Problem;
use crate::net::tls::TlsFiles;
use crate::net::{file, secret};

/// What the `--history.*` flags name.
#[derive(Clone, Debug, Default)]
pub struct NodeCredentialFiles {
    /// `None` if the nodes are asked without TLS.
    pub tls: Option<TlsFiles>,
    /// The name in a certificate that all nodes share.
    pub server_name: Option<String>,
    pub user_and_password_file: Option<(String, PathBuf)>,
}

#[derive(Default)]
pub struct NodeCredentials {
    files: NodeCredentialFiles,
    /// When each of the files had last been changed, as they were read.
    file_times: Vec<Option<SystemTime>>,
    pub(super) tls: Option<ClientConfig>,
    /// The value of the `Authorization` header.
    pub(super) authorization: Option<String>,
    /// The password, plain and encoded, with a space between.
    secrets: String,
}

impl NodeCredentialFiles {
    pub fn read(&self) -> Result<NodeCredentials, Problem> {
        let mut credentials = NodeCredentials {
            files: self.clone(),
            file_times: self.times(),
            ..NodeCredentials::default()
        };
        if let Some(files) = &self.tls {
            let config = files.client().map_err(|error| {
                let remedy = "Check --history.ca-file, --history.cert-file and --history.key-file.";
                Problem::new(error, remedy)
            })?;
            credentials.tls = Some(config);
        }
        if let Some((user, path)) = &self.user_and_password_file {
            let password = file::read_secret(path, "--history.password-file")?;
            let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
            credentials.authorization = Some(format!("Basic {pair}"));
            credentials.secrets = format!("{password} {pair}");
        }
        Ok(credentials)
    }

    fn times(&self) -> Vec<Option<SystemTime>> {
        let of_tls = self.tls.iter().flat_map(|tls| {
            let identity = (tls.identity.iter()).flat_map(|(certificate, key)| [certificate, key]);
            tls.authority.iter().chain(identity)
        });
        let paths = of_tls.chain(self.user_and_password_file.iter().map(|(_, path)| path));
        Vec::from_iter(paths.map(|path| fs::metadata(path).ok()?.modified().ok()))
    }
}

impl NodeCredentials {
    pub(super) fn server_name(&self) -> Option<String> {
        self.files.server_name.clone()
    }

    /// Reads the files again if one of them has changed, as when a certificate is renewed.
    pub(super) fn renewed(&self) -> Result<Option<Self>, Problem> {
        let has_changed = self.files.times() != self.file_times;
        has_changed.then(|| self.files.read()).transpose()
    }

    /// For a message that quotes a node, whose answer may repeat the request.
    pub(super) fn hide_in(&self, text: &str) -> String {
        secret::hide(text, &self.secrets)
    }
}
