//! The certificate that a listener presents.

use std::{io, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// A listener's TLS settings, for HTTP/2 and HTTP/1.1.
#[derive(Clone)]
pub struct Tls {
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) ca_pem: Option<String>,
}

impl Tls {
    /// A new CA, and a certificate from it for `localhost`, the loopback addresses and these names.
    pub fn generate(names: &[String]) -> io::Result<Self> {
        let [ca, certificate, key] = issue(names).map_err(io::Error::other)?;
        Ok(Self { ca_pem: Some(ca), ..Self::from_pem(certificate.as_bytes(), key.as_bytes())? })
    }

    /// A given certificate chain and its key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> io::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(chain)
            .collect::<Result<_, _>>()
            .map_err(|error| io::Error::other(format!("bad certificate: {error}")))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|error| io::Error::other(format!("bad private key: {error}")))?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { config: Arc::new(config), ca_pem: None })
    }
}

/// The CA, the certificate and its key, as PEM.
fn issue(names: &[String]) -> Result<[String; 3], rcgen::Error> {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "ARM simulator CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let mut leaf = CertificateParams::new([&["localhost", "127.0.0.1", "::1"].map(String::from), names].concat())?;
    leaf.distinguished_name.push(DnType::CommonName, "ARM simulator");
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python verifies strictly, and refuses a certificate without it.
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok([ca.pem(), leaf.signed_by(&key, &ca)?.pem(), key.serialize_pem()])
}
