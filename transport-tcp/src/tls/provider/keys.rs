//! A node's private key: P-256, P-384, Ed25519 or RSA.

use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use std::sync::Arc;
use tokio_rustls::rustls::crypto::KeyProvider;
use tokio_rustls::rustls::pki_types::{
    AlgorithmIdentifier, PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id,
};
use tokio_rustls::rustls::sign::{Signer, SigningKey, public_key_to_spki};
use tokio_rustls::rustls::{Error, SignatureAlgorithm, SignatureScheme};

#[derive(Debug)]
pub(super) struct Loader;

impl KeyProvider for Loader {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let pair = match &der {
            PrivateKeyDer::Pkcs1(_) => RsaKeyPair::from_der(der.secret_der()).ok().map(Pair::Rsa),
            PrivateKeyDer::Sec1(_) => {
                CURVES.iter().find_map(|curve| curve.load(&curve.sec1_to_pkcs8(der.secret_der())))
            }
            _ => from_pkcs8(der.secret_der()),
        };
        let unknown = "the key is not P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits";
        Ok(Arc::new(Key(Arc::new(pair.ok_or_else(|| Error::General(unknown.into()))?))))
    }
}

fn from_pkcs8(der: &[u8]) -> Option<Pair> {
    let ecdsa = CURVES.iter().find_map(|curve| curve.load(der));
    ecdsa
        .or_else(|| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok().map(Pair::Ed25519))
        .or_else(|| RsaKeyPair::from_pkcs8(der).ok().map(Pair::Rsa))
}

#[derive(Debug)]
struct Curve {
    id: AlgorithmIdentifier,
    scheme: SignatureScheme,
    signing: &'static signature::EcdsaSigningAlgorithm,
}

static CURVES: [Curve; 2] = [
    Curve {
        id: alg_id::ECDSA_P256,
        scheme: SignatureScheme::ECDSA_NISTP256_SHA256,
        signing: &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
    },
    Curve {
        id: alg_id::ECDSA_P384,
        scheme: SignatureScheme::ECDSA_NISTP384_SHA384,
        signing: &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
    },
];

impl Curve {
    fn load(&'static self, pkcs8: &[u8]) -> Option<Pair> {
        let pair = EcdsaKeyPair::from_pkcs8(self.signing, pkcs8, &SystemRandom::new());
        Some(Pair::Ecdsa(pair.ok()?, self))
    }

    /// Ring reads only PKCS #8, which is a version and the curve before the `EC PRIVATE KEY`.
    fn sec1_to_pkcs8(&self, sec1: &[u8]) -> Vec<u8> {
        yasna::construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_u8(0);
                fields.next().write_sequence(|id| id.next().write_der(self.id.as_ref()));
                fields.next().write_bytes(sec1);
            });
        })
    }
}

/// Ring's `Debug` shows only the public half.
#[derive(Debug)]
enum Pair {
    Ecdsa(EcdsaKeyPair, &'static Curve),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

/// Each kind of key signs with one scheme, which every peer must support.
#[derive(Clone, Debug)]
struct Key(Arc<Pair>);

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    /// With it, rustls checks that the key is the certificate's.
    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(match &*self.0 {
            Pair::Ecdsa(pair, curve) => public_key_to_spki(&curve.id, pair.public_key()),
            Pair::Ed25519(pair) => public_key_to_spki(&alg_id::ED25519, pair.public_key()),
            Pair::Rsa(pair) => public_key_to_spki(&alg_id::RSA_ENCRYPTION, pair.public_key()),
        })
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match *self.0 {
            Pair::Ecdsa(..) => SignatureAlgorithm::ECDSA,
            Pair::Ed25519(_) => SignatureAlgorithm::ED25519,
            Pair::Rsa(_) => SignatureAlgorithm::RSA,
        }
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let random = SystemRandom::new();
        let signed = match &*self.0 {
            Pair::Ecdsa(pair, _) => pair.sign(&random, message).map(|it| it.as_ref().to_vec()),
            Pair::Ed25519(pair) => Ok(pair.sign(message).as_ref().to_vec()),
            Pair::Rsa(pair) => {
                let mut bytes = vec![0; pair.public().modulus_len()];
                pair.sign(&signature::RSA_PSS_SHA256, &random, message, &mut bytes).map(|()| bytes)
            }
        };
        signed.map_err(|_| Error::General("signing failed".into()))
    }

    fn scheme(&self) -> SignatureScheme {
        match *self.0 {
            Pair::Ecdsa(_, curve) => curve.scheme,
            Pair::Ed25519(_) => SignatureScheme::ED25519,
            Pair::Rsa(_) => SignatureScheme::RSA_PSS_SHA256,
        }
    }
}
