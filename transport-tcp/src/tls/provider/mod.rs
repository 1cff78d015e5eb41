//! Gives rustls its cryptography from ring, without rustls's own `ring` feature.
//!
//! Cargo unifies features, and `rustls::ClientConfig::builder()` panics unless exactly one of `ring`
//! and `aws_lc_rs` is on. So whichever this crate chose would break the hosts that chose the other.
//! These modules only connect rustls's traits to ring's functions, for the one cipher suite and the
//! one key exchange that nodes need.

mod exchange;
mod keys;
mod suite;

use ring::rand::{SecureRandom as _, SystemRandom};
use tokio_rustls::rustls::SignatureScheme as Scheme;
use tokio_rustls::rustls::crypto::{
    CryptoProvider, GetRandomFailed, SecureRandom, WebPkiSupportedAlgorithms,
};
use webpki::ring as verify;

pub(super) fn provider() -> CryptoProvider {
    CryptoProvider {
        cipher_suites: vec![suite::AES_256_GCM_SHA384],
        kx_groups: vec![&exchange::X25519],
        signature_verification_algorithms: SIGNATURES,
        secure_random: &Random,
        key_provider: &keys::Loader,
    }
}

static SIGNATURES: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: webpki::ALL_VERIFICATION_ALGS,
    // TLS 1.3 signs its handshakes with these alone.
    mapping: &[
        (Scheme::ECDSA_NISTP256_SHA256, &[verify::ECDSA_P256_SHA256]),
        (Scheme::ECDSA_NISTP384_SHA384, &[verify::ECDSA_P384_SHA384]),
        (Scheme::ED25519, &[verify::ED25519]),
        (Scheme::RSA_PSS_SHA256, &[verify::RSA_PSS_2048_8192_SHA256_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA384, &[verify::RSA_PSS_2048_8192_SHA384_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA512, &[verify::RSA_PSS_2048_8192_SHA512_LEGACY_KEY]),
    ],
};

#[derive(Debug)]
struct Random;

impl SecureRandom for Random {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        SystemRandom::new().fill(bytes).map_err(|_| GetRandomFailed)
    }
}
