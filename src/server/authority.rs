//! The proxy's own CA, kept in the state folder as `ca.pem` and `ca-key.pem` (PKCS #8).

use std::{
    fmt,
    fs::{self, File, Permissions},
    io::Write,
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
};
use time::{Duration, OffsetDateTime};

use crate::{
    Cloud, StartError,
    arm::digest::Digest,
    config::{CA_FILE, text_file},
    upstream::tls::{OWN_CA_NAME, read_certificates},
};

const KEY_FILE: &str = "ca-key.pem";
const CA_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(90);
/// For callers whose clock is behind.
const BACKDATING: Duration = Duration::days(1);

pub(super) struct Authority {
    pub(super) certificate_file: PathBuf,
    key: KeyPair,
}

impl Authority {
    /// Opens the CA in `folder`, or makes one that can vouch for loopback, ARM's hosts and `names` alone.
    pub(super) fn open(folder: &Path, names: &[String]) -> Result<Self, StartError> {
        let (certificate_file, key_file) = (folder.join(CA_FILE), folder.join(KEY_FILE));
        if !certificate_file.exists() {
            create(folder, names).map_err(|error| StartError::new(format!("state_dir {}", folder.display()), error))?;
        }
        let key = KeyPair::from_pem(&text_file::read(&key_file)?)
            .map_err(|error| StartError::new(key_file.display(), error))?;
        Ok(Self { certificate_file, key })
    }

    /// A server certificate for `names`, checked as a client would check it. Its key stays in memory.
    pub(super) fn issue(
        &self,
        names: &[String],
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), StartError> {
        let failed = |error: &dyn fmt::Display| StartError::new(self.certificate_file.display(), error);
        let key = KeyPair::generate().map_err(|error| failed(&error))?;
        let mut params = valid_for(LEAF_LIFE, "armcache server");
        params.subject_alt_names = CertificateParams::new(names).map_err(|error| failed(&error))?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params
            .signed_by(&key, &Issuer::new(ca_params(&self.key, &[]), &self.key))
            .map_err(|error| failed(&error))?;

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(read_certificates(&self.certificate_file)?);
        let verifier =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::new(default_provider())).build();
        let name = ServerName::IpAddress(std::net::Ipv4Addr::LOCALHOST.into());
        verifier.map_err(|error| failed(&error))?.verify_server_cert(leaf.der(), &[], &name, &[], UnixTime::now()).map_err(|error| {
            failed(&format!(
                "this CA cannot vouch for all of {} ({error}). A CA covers only the names that were configured when it was made: \
                 move it and {KEY_FILE} away, start again, and give clients the new one",
                names.join(", ")
            ))
        })?;
        Ok((leaf.der().clone(), PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }
}

/// A CA's key to which other users have access.
pub(super) struct ExposedKey {
    file: PathBuf,
    mode: u32,
}

impl ExposedKey {
    pub(super) fn beside(certificate_file: &Path) -> Option<Self> {
        let file = certificate_file.with_file_name(KEY_FILE);
        let mode = fs::metadata(&file).ok()?.permissions().mode() & 0o777;
        (mode & 0o077 != 0).then_some(Self { file, mode })
    }

    /// Takes that access away if it can. The CA stays in use either way, since clients trust no other.
    pub(super) fn protect(self) {
        match fs::set_permissions(&self.file, Permissions::from_mode(self.mode & 0o700)) {
            Ok(()) => tracing::warn!("{self}; it is now its owner's alone"),
            Err(error) => tracing::warn!(%error, "{self}; its mode cannot be changed"),
        }
    }
}

impl fmt::Display for ExposedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the CA's key {} was found open to other users (mode {:03o}), and may have been read. Whoever has it can pose \
             as ARM to your clients: to replace it, move it and {CA_FILE} away, start again, and give clients the new CA",
            self.file.display(),
            self.mode
        )
    }
}

fn create(folder: &Path, names: &[String]) -> Result<(), Box<dyn std::error::Error>> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Two proxies that start at once must end up with one CA.
    let lock = File::open(folder)?;
    lock.lock()?;
    let (certificate_file, key_file) = (folder.join(CA_FILE), folder.join(KEY_FILE));
    if certificate_file.exists() {
        return Ok(());
    }
    if !key_file.exists() {
        write_whole(&key_file, &KeyPair::generate()?.serialize_pem(), 0o600)?;
    }
    let key = KeyPair::from_pem(&text_file::read(&key_file)?)?;
    Ok(write_whole(&certificate_file, &ca_params(&key, names).self_signed(&key)?.pem(), 0o644)?)
}

/// A crash leaves the whole file or none.
fn write_whole(path: &Path, text: &str, mode: u32) -> std::io::Result<()> {
    let draft = path.with_extension("draft");
    let _ = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

/// The subject follows from the key alone. Stored CAs depend on that: it is how they sign again.
fn ca_params(key: &KeyPair, names: &[String]) -> CertificateParams {
    let id = Digest::of(&[key.public_key_raw()]).0 as u32;
    let mut params = valid_for(CA_LIFE, &format!("{OWN_CA_NAME} {id:08x}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let mut names: Vec<_> = names.iter().map(String::as_str).chain(Cloud::ALL.map(Cloud::arm_host)).collect();
    names.sort_unstable();
    names.dedup();
    let subtree = |name: &str| match name.parse::<IpAddr>() {
        Ok(ip @ IpAddr::V4(_)) => {
            GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(ip, if ip.is_loopback() { 8 } else { 32 }))
        }
        Ok(ip) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(ip, 128)),
        Err(_) => GeneralSubtree::DnsName(name.to_owned()),
    };
    params.name_constraints = Some(NameConstraints {
        permitted_subtrees: names.into_iter().map(subtree).collect(),
        excluded_subtrees: Vec::new(),
    });
    params
}

fn valid_for(life: Duration, common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATING, now + life);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
