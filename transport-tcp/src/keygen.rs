//! Makes a cluster's keys.

use crate::Tls;
use crate::tls::{DEFAULT_NAME, FILES};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rcgen::{ExtendedKeyUsagePurpose, KeyUsagePurpose};
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

impl Tls {
    /// Writes a new CA's certificate into `folder`, with one certificate and key for all nodes, good
    /// for ten years. The CA's own key is thrown away, so nobody can issue another.
    ///
    /// It needs the `keygen` feature. On Unix, only their owner can read the files.
    ///
    /// # Errors
    /// If any of the files exists or cannot be written. None is then changed or left.
    pub fn generate(folder: impl AsRef<Path>) -> io::Result<()> {
        let (folder, texts) = (folder.as_ref(), issue().map_err(io::Error::other)?);
        let (mut builder, mut options) = (DirBuilder::new(), OpenOptions::new());
        #[cfg(unix)]
        {
            builder.mode(0o700);
            options.mode(0o600);
        }
        builder.recursive(true).create(folder).map_err(|error| named(folder, &error))?;
        let mut made = Vec::new();
        let written = FILES.iter().zip(texts).try_for_each(|(name, text)| {
            let path = folder.join(name);
            let written = options.write(true).create_new(true).open(&path).and_then(|mut file| {
                made.push(path.clone());
                file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
            });
            written.map_err(|error| named(&path, &error))
        });
        written.inspect_err(|_| made.iter().for_each(|path| _ = fs::remove_file(path)))
    }
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    let problem = match error.kind() {
        io::ErrorKind::AlreadyExists => "exists already, and keys are never overwritten".into(),
        _ => format!("cannot be written: {error}"),
    };
    io::Error::new(error.kind(), format!("{} {problem}", path.display()))
}

/// The texts of the three files.
fn issue() -> Result<[String; 3], rcgen::Error> {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let params = |names: Vec<String>, common_name: String| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        // Another machine's clock may be behind.
        (params.not_before, params.not_after) = (now - DAY, now + 3653 * DAY);
        Ok::<_, rcgen::Error>(params)
    };
    let mut ca = params(Vec::new(), format!("Tasklane CA of {now}"))?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, new_key()?)?;

    let (mut node, key) = (params(vec![DEFAULT_NAME.into()], "Tasklane node".into())?, new_key()?);
    node.use_authority_key_identifier_extension = true;
    node.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    node.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok([ca.pem(), node.signed_by(&key, &ca)?.pem(), key.serialize_pem()])
}

/// Not rcgen's default of P-384, which ring computes so much more slowly that a cluster's first
/// handshakes can keep the drivers from their heartbeats.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

#[test]
fn the_key_is_one_that_signs_quickly() {
    let [_, _, key] = issue().unwrap();
    assert_eq!(KeyPair::from_pem(&key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
}
