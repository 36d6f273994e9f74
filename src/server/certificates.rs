//! The certificate that the proxy serves, kept current while it runs.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rustls::{
    CipherSuite, ServerConfig,
    client::verify_server_name,
    crypto::aws_lc_rs::default_provider,
    pki_types::{PrivateKeyDer, ServerName, pem::PemObject},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use super::authority::{Authority, ExposedKey};
use crate::{Config, StartError, config::text_file, upstream::tls::read_certificates};

const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const RENEWAL_INTERVAL: Duration = Duration::from_hours(24);

pub(super) struct Certificates {
    source: Source,
    current: RwLock<Arc<CertifiedKey>>,
}

enum Source {
    Files { certificate: PathBuf, key: PathBuf },
    OwnCa { authority: Box<Authority>, names: Vec<String> },
}

impl Certificates {
    pub(super) fn load(config: &Config) -> Result<Self, StartError> {
        let source = match config.tls_cert.clone().zip(config.tls_key.clone()) {
            Some((certificate, key)) => Source::Files { certificate, key },
            None => {
                let names = own_names(config);
                Source::OwnCa { authority: Box::new(Authority::open(&config.state_folder()?, &names)?), names }
            }
        };
        let current = source.read()?;
        let upstream = config.upstream_origin();
        if config.connect_listen.is_some() && !is_valid_for(&current, upstream.host()) {
            return Err(StartError::new(
                "tls_cert",
                format!("must name {}, as which connect_listen answers", upstream.host()),
            ));
        }
        Ok(Self { source, current: RwLock::new(Arc::new(current)) })
    }

    pub(super) fn ca_file(&self) -> Option<PathBuf> {
        match &self.source {
            Source::OwnCa { authority, .. } => Some(authority.certificate_file.clone()),
            Source::Files { .. } => None,
        }
    }

    pub(super) fn exposed_key(&self) -> Option<ExposedKey> {
        ExposedKey::beside(&self.ca_file()?)
    }

    pub(super) fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, StartError> {
        let mut provider = default_provider();
        // The cheapest suite on any server with AES instructions.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let builder = ServerConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
        let mut tls =
            builder.map_err(|error| StartError::new("TLS", error))?.with_no_client_auth().with_cert_resolver(self);
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        tls.ignore_client_order = true;
        tls.send_tls13_tickets = 1;
        Ok(Arc::new(tls).into())
    }

    /// Follows the files, or renews our own certificate. After an error the last good one stays.
    pub(super) async fn keep_current(self: Arc<Self>) {
        let interval = if self.ca_file().is_some() { RENEWAL_INTERVAL } else { FILE_CHECK_INTERVAL };
        let mut last_error = None;
        loop {
            tokio::time::sleep(interval).await;
            let certificates = self.clone();
            let Ok(read) = tokio::task::spawn_blocking(move || certificates.source.read()).await else { continue };
            let error = read.as_ref().err().map(ToString::to_string);
            match read {
                Ok(new) if new.cert != self.current.read().cert => {
                    *self.current.write() = Arc::new(new);
                    tracing::info!("serving a new certificate");
                }
                Err(_) if error != last_error => tracing::warn!(error, "keeping the current certificate"),
                _ => {}
            }
            last_error = error;
        }
    }
}

impl Source {
    fn read(&self) -> Result<CertifiedKey, StartError> {
        let (chain, key, place) = match self {
            Self::Files { certificate, key: key_file } => {
                let chain = read_certificates(certificate)?;
                let key = PrivateKeyDer::from_pem_slice(text_file::read(key_file)?.as_bytes());
                let key =
                    key.map_err(|_| StartError::new(key_file.display(), "holds no unencrypted PEM private key"))?;
                (chain, key, format!("{} with {}", certificate.display(), key_file.display()))
            }
            Self::OwnCa { authority, names } => {
                let (leaf, key) = authority.issue(names)?;
                (vec![leaf], key, authority.certificate_file.display().to_string())
            }
        };
        CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| StartError::new(place, error))
    }
}

/// Every name by which a caller may reach the proxy.
fn own_names(config: &Config) -> Vec<String> {
    let upstream = config.connect_listen.map(|_| config.upstream_origin());
    let origins = upstream.iter().chain(&config.public_url).map(|origin| origin.host());
    let fixed = ["localhost", "127.0.0.1", "::1", config.cloud.arm_host()];
    let mut names: Vec<_> = fixed
        .into_iter()
        .chain(origins)
        .chain(config.tls_names.iter().map(String::as_str))
        .map(str::to_ascii_lowercase)
        .collect();
    names.extend(config.listen.ip().is_loopback().then(|| config.listen.ip().to_string()));
    names.sort_unstable();
    names.dedup();
    names
}

fn is_valid_for(key: &CertifiedKey, host: &str) -> bool {
    let leaf = key.cert.first().and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
    leaf.zip(ServerName::try_from(host).ok()).is_some_and(|(leaf, name)| verify_server_name(&leaf, &name).is_ok())
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificates").finish_non_exhaustive()
    }
}
