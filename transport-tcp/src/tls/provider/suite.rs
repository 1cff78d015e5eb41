//! The cipher suite, `TLS13_AES_256_GCM_SHA384`.

use ring::{aead, digest, hmac};
use tokio_rustls::rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, MessageDecrypter, MessageEncrypter,
    Nonce, OutboundOpaqueMessage, OutboundPlainMessage, PrefixedPayload, Tls13AeadAlgorithm,
    UnsupportedOperationError, make_tls13_aad,
};
use tokio_rustls::rustls::crypto::tls13::HkdfUsingHmac;
use tokio_rustls::rustls::crypto::{self, CipherSuiteCommon, hash};
use tokio_rustls::rustls::{
    CipherSuite, ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion,
    SupportedCipherSuite, Tls13CipherSuite,
};

pub(super) static AES_256_GCM_SHA384: SupportedCipherSuite =
    SupportedCipherSuite::Tls13(&Tls13CipherSuite {
        common: CipherSuiteCommon {
            suite: CipherSuite::TLS13_AES_256_GCM_SHA384,
            hash_provider: &Sha384,
            // The records that one key may seal, as in rustls's own providers.
            confidentiality_limit: 1 << 24,
        },
        hkdf_provider: &HkdfUsingHmac(&Sha384),
        aead_alg: &Aes256Gcm,
        quic: None,
    });

struct Sha384;

impl hash::Hash for Sha384 {
    fn start(&self) -> Box<dyn hash::Context> {
        Box::new(Hashing(digest::Context::new(&digest::SHA384)))
    }

    fn hash(&self, data: &[u8]) -> hash::Output {
        hash::Output::new(digest::digest(&digest::SHA384, data).as_ref())
    }

    fn output_len(&self) -> usize {
        digest::SHA384_OUTPUT_LEN
    }

    fn algorithm(&self) -> hash::HashAlgorithm {
        hash::HashAlgorithm::SHA384
    }
}

#[derive(Clone)]
struct Hashing(digest::Context);

impl hash::Context for Hashing {
    fn fork_finish(&self) -> hash::Output {
        self.fork().finish()
    }

    fn fork(&self) -> Box<dyn hash::Context> {
        Box::new(self.clone())
    }

    fn finish(self: Box<Self>) -> hash::Output {
        hash::Output::new(self.0.finish().as_ref())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

impl crypto::hmac::Hmac for Sha384 {
    fn with_key(&self, key: &[u8]) -> Box<dyn crypto::hmac::Key> {
        Box::new(HmacKey(hmac::Key::new(hmac::HMAC_SHA384, key)))
    }

    fn hash_output_len(&self) -> usize {
        digest::SHA384_OUTPUT_LEN
    }
}

struct HmacKey(hmac::Key);

impl crypto::hmac::Key for HmacKey {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> crypto::hmac::Tag {
        let mut context = hmac::Context::with_key(&self.0);
        context.update(first);
        middle.iter().for_each(|part| context.update(part));
        context.update(last);
        crypto::hmac::Tag::new(context.sign().as_ref())
    }

    fn tag_len(&self) -> usize {
        digest::SHA384_OUTPUT_LEN
    }
}

struct Aes256Gcm;

impl Tls13AeadAlgorithm for Aes256Gcm {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        Box::new(RecordKey::new(&key, iv))
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        Box::new(RecordKey::new(&key, iv))
    }

    fn key_len(&self) -> usize {
        aead::AES_256_GCM.key_len()
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

/// Protects the records that go one way, as in section 5.2 of RFC 8446.
struct RecordKey {
    key: aead::LessSafeKey,
    iv: Iv,
}

impl RecordKey {
    fn new(key: &AeadKey, iv: Iv) -> Self {
        let key = aead::UnboundKey::new(&aead::AES_256_GCM, key.as_ref());
        Self { key: aead::LessSafeKey::new(key.expect("rustls derives `key_len` bytes")), iv }
    }

    /// Rustls gives each record of a key a number of its own.
    fn nonce(&self, number: u64) -> aead::Nonce {
        aead::Nonce::assume_unique_for_key(Nonce::new(&self.iv, number).0)
    }
}

impl MessageEncrypter for RecordKey {
    fn encrypt(
        &mut self,
        message: OutboundPlainMessage<'_>,
        number: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let length = self.encrypted_payload_len(message.payload.len());
        let mut payload = PrefixedPayload::with_capacity(length);
        payload.extend_from_chunks(&message.payload);
        payload.extend_from_slice(&message.typ.to_array());
        let header = aead::Aad::from(make_tls13_aad(length));
        let sealed = self.key.seal_in_place_append_tag(self.nonce(number), header, &mut payload);
        sealed.map_err(|_| Error::EncryptError)?;
        // Every record of TLS 1.3 passes for application data of TLS 1.2.
        let (kind, version) = (ContentType::ApplicationData, ProtocolVersion::TLSv1_2);
        Ok(OutboundOpaqueMessage::new(kind, version, payload))
    }

    /// One byte is for the record's true type.
    fn encrypted_payload_len(&self, length: usize) -> usize {
        length + 1 + aead::AES_256_GCM.tag_len()
    }
}

impl MessageDecrypter for RecordKey {
    fn decrypt<'a>(
        &mut self,
        mut message: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let header = aead::Aad::from(make_tls13_aad(message.payload.len()));
        let opened = self.key.open_in_place(self.nonce(number), header, &mut message.payload);
        let length = opened.map_err(|_| Error::DecryptError)?.len();
        message.payload.truncate(length);
        message.into_tls13_unpadded_message()
    }
}
