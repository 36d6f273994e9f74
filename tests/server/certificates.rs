//! The proxy's own CA, and certificates from files.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use harness::Process;
use rcgen::generate_simple_self_signed;
use tempfile::tempdir;

use crate::{
    scene::{BINARY, NO_UPSTREAM, start_error},
    wire,
};

async fn is_trusted(proxy: &Process, name: &str, ca: &Path) -> bool {
    wire::tls(wire::tcp(proxy.endpoint()).await, name, ca, "h2").await.is_ok()
}

fn serve_from(state: &Path) -> Process {
    Process::serve(BINARY, NO_UPSTREAM, |command| command.arg("--state-dir").arg(state))
}

#[tokio::test]
async fn own_ca_is_made_once_with_a_private_key() {
    let state = tempdir().unwrap();
    let state = state.path().join("not/there/yet");
    let racers: Vec<_> = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| serve_from(&state))).map(|racer| racer.join().unwrap()).into()
    });
    let ca = racers[0].ca_file();
    let first = fs::read(&ca).unwrap();
    assert_eq!(fs::metadata(state.join("ca-key.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    for proxy in racers.iter().chain([&serve_from(&state)]) {
        for name in ["localhost", "127.0.0.1", "management.azure.com"] {
            assert!(is_trusted(proxy, name, &ca).await, "{name}");
        }
    }
    assert_eq!(fs::read(&ca).unwrap(), first);
}

#[tokio::test]
async fn own_ca_vouches_only_for_the_names_it_was_made_with() {
    let state = tempdir().unwrap();
    let proxy = Process::serve(BINARY, NO_UPSTREAM, |command| {
        command.arg("--state-dir").arg(state.path()).env("ARMCACHE_TLS_NAMES", "arm.corp.example, 10.0.0.4")
    });
    assert!(
        is_trusted(&proxy, "arm.corp.example", &proxy.ca_file()).await
            && is_trusted(&proxy, "10.0.0.4", &proxy.ca_file()).await
    );
    let before = fs::read(proxy.ca_file()).unwrap();
    for name in ["login.microsoftonline.com", "10.0.0.5"] {
        let message =
            start_error(|command| command.arg("--state-dir").arg(state.path()).env("ARMCACHE_TLS_NAMES", name));
        assert!(message.contains("ca.pem") && message.contains(name), "{message}");
    }
    assert_eq!(fs::read(proxy.ca_file()).unwrap(), before);
}

/// Spells out the stored format, so that a change which would strand users' CAs fails here.
#[tokio::test]
async fn ca_in_the_stored_format_opens_unchanged() {
    let key = rcgen::KeyPair::generate().unwrap();
    let framed = [&(key.public_key_raw().len() as u64).to_le_bytes(), key.public_key_raw()].concat();
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &framed);
    let id = u32::from_be_bytes(hash.as_ref()[12..16].try_into().unwrap());
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, format!("armcache CA {id:08x}"));
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
    let (state, certificate) = (tempdir().unwrap(), params.self_signed(&key).unwrap().pem());
    fs::write(state.path().join("ca.pem"), &certificate).unwrap();
    fs::write(state.path().join("ca-key.pem"), key.serialize_pem()).unwrap();

    let proxy = serve_from(state.path());
    assert!(is_trusted(&proxy, "localhost", &state.path().join("ca.pem")).await);
    assert_eq!(fs::read_to_string(proxy.ca_file()).unwrap(), certificate);
}

#[tokio::test]
async fn ca_key_that_others_can_read_is_reported_and_closed_to_them() {
    let state = tempdir().unwrap();
    let (ca, key) = (serve_from(state.path()).ca_file(), state.path().join("ca-key.pem"));
    let mode = || fs::metadata(&key).unwrap().permissions().mode() & 0o777;
    let warnings = || {
        let mut command = harness::command(BINARY);
        command.args(["check-config", "--upstream", NO_UPSTREAM, "--state-dir"]).arg(state.path());
        let output = command.output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    for (open, closed) in [(0o644, 0o600), (0o440, 0o400)] {
        fs::set_permissions(&key, fs::Permissions::from_mode(open)).unwrap();
        assert!(warnings().contains("ca-key.pem") && warnings().contains("may have been read"), "{}", warnings());
        assert_eq!(mode(), open);
        let proxy = serve_from(state.path());
        assert!(proxy.log().contains("may have been read") && is_trusted(&proxy, "localhost", &ca).await);
        assert_eq!((mode(), warnings().as_str()), (closed, ""));
        assert!(!serve_from(state.path()).log().contains("may have been read"));
    }
}

#[test]
fn ca_whose_key_is_lost_is_not_replaced() {
    let state = tempdir().unwrap();
    let ca = serve_from(state.path()).ca_file();
    let before = fs::read(&ca).unwrap();
    fs::remove_file(state.path().join("ca-key.pem")).unwrap();
    assert!(start_error(|command| command.arg("--state-dir").arg(state.path())).contains("ca-key.pem"));
    assert_eq!(fs::read(&ca).unwrap(), before);
}

#[tokio::test]
async fn certificate_reloads_and_survives_a_half_done_change() {
    let folder = tempdir().unwrap();
    let [certificate, key, old_ca, new_ca] = ["tls.crt", "tls.key", "old", "new"].map(|name| folder.path().join(name));
    let [old, new] = [(); 2].map(|()| generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    fs::write(&old_ca, old.cert.pem()).unwrap();
    fs::write(&new_ca, new.cert.pem()).unwrap();
    // As Notepad saves it.
    fs::write(&certificate, format!("\u{feff}{}", old.cert.pem().replace('\n', "\r\n"))).unwrap();
    fs::write(&key, old.signing_key.serialize_pem()).unwrap();
    let proxy = Process::serve(BINARY, NO_UPSTREAM, |command| {
        command.arg("--tls-cert").arg(&certificate).arg("--tls-key").arg(&key)
    });

    fs::write(&certificate, new.cert.pem()).unwrap();
    wire::eventually("the mismatch is logged", async || proxy.log().contains("keeping the current certificate")).await;
    assert!(is_trusted(&proxy, "localhost", &old_ca).await);
    fs::write(&key, new.signing_key.serialize_pem()).unwrap();
    wire::eventually("the new certificate is served", async || is_trusted(&proxy, "localhost", &new_ca).await).await;
}

#[test]
fn unreadable_certificate_is_named() {
    let folder = tempdir().unwrap();
    let (missing, garbage) = (folder.path().join("missing.pem"), folder.path().join("garbage.pem"));
    fs::write(&garbage, "not a certificate").unwrap();
    for (file, cause) in [(&missing, "No such file"), (&garbage, "no PEM certificate")] {
        let served = start_error(|command| command.arg("--tls-cert").arg(file).arg("--tls-key").arg(file));
        let trusted = start_error(|command| command.arg("--upstream-ca").arg(file));
        assert!(
            [served, trusted].iter().all(|message| message.contains(file.to_str().unwrap()) && message.contains(cause))
        );
    }
}

#[test]
fn check_config_refuses_a_name_that_the_existing_ca_cannot_vouch_for() {
    let state = tempdir().unwrap();
    drop(Process::serve(BINARY, NO_UPSTREAM, |command| command.arg("--state-dir").arg(state.path())));
    for (name, flag, passes) in
        [("localhost", None, true), ("new.example", None, false), ("new.example", Some("--plain-http"), true)]
    {
        let mut command = harness::command(BINARY);
        command.args(["check-config", "--upstream", NO_UPSTREAM, "--state-dir"]).arg(state.path()).args(flag);
        let checked = command.env("ARMCACHE_TLS_NAMES", name).output().unwrap();
        let message = String::from_utf8(checked.stderr).unwrap();
        assert_eq!((checked.status.success(), message.contains("cannot vouch")), (passes, !passes), "{message}");
    }
}
