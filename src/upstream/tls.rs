//! Whom our TLS clients trust, and reading certificates.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{Origin, StartError, config::text_file};

/// How the subject of our own CA starts.
pub(crate) const OWN_CA_NAME: &str = "armcache CA";

/// A client that trusts the system's roots, and those in `extra_roots`.
pub(crate) fn client_config(origin: &Origin, extra_roots: Option<&Path>) -> Result<ClientConfig, StartError> {
    client_with(roots(origin, extra_roots)?)
}

pub(crate) fn client_with(roots: Arc<RootCertStore>) -> Result<ClientConfig, StartError> {
    let builder =
        ClientConfig::builder_with_provider(Arc::new(default_provider())).with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| StartError::new("TLS", error))?.with_root_certificates(roots).with_no_client_auth())
}

pub(crate) fn roots(origin: &Origin, extra: Option<&Path>) -> Result<Arc<RootCertStore>, StartError> {
    let mut roots = RootCertStore::empty();
    if origin.is_tls() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if let Some(path) = extra {
        for certificate in read_certificates(path)? {
            roots.add(certificate).map_err(|error| StartError::new(path.display(), error))?;
        }
    }
    if origin.is_tls() && roots.is_empty() {
        return Err(StartError::new(
            origin,
            "no root certificates to check it with; install the system's, or give a CA file",
        ));
    }
    Ok(Arc::new(roots))
}

/// Every certificate in a PEM file, at least one.
pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, StartError> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text_file::read(path)?.as_bytes()).collect();
    match certificates {
        Ok(certificates) if certificates.is_empty() => Err(StartError::new(path.display(), "holds no PEM certificate")),
        certificates => certificates.map_err(|error| StartError::new(path.display(), error)),
    }
}
