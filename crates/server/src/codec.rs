//! How objects are stored: protobuf, in the envelope that names the kind. A Secret's is encrypted. A custom
//! object is JSON.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use keelson_api::apps::v1::StatefulSet;
use keelson_api::core::v1::{PersistentVolumeClaim, Secret};
use keelson_api::{BuiltIn, Custom, Kind, Object, RawJson, json, protobuf};
use keelson_auth::KeyError;
use keelson_store::Codec;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};

/// A random nonce follows, and then the envelope under AES-256-GCM.
const ENCRYPTED: &[u8] = b"enc1";

pub struct StoredProtobuf(LessSafeKey);

impl StoredProtobuf {
    /// A new key for Secrets, in base64.
    pub fn generate_key() -> Result<String, KeyError> {
        Ok(BASE64.encode(generate::<[u8; 32]>(&SystemRandom::new()).map_err(KeyError::of)?.expose()) + "\n")
    }

    pub fn with_key(key: &str) -> Result<Self, KeyError> {
        let key = UnboundKey::new(&AES_256_GCM, &BASE64.decode(key.trim()).map_err(KeyError::of)?);
        Ok(Self(LessSafeKey::new(key.map_err(|_| KeyError::of("it is not 32 bytes long"))?)))
    }

    fn encrypt(&self, mut plain: Vec<u8>) -> Result<Vec<u8>, ring::error::Unspecified> {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new())?.expose();
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut plain)?;
        Ok([ENCRYPTED, &nonce, &plain].concat())
    }

    fn decrypt(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = stored.split_first_chunk()?;
        let mut sealed = sealed.to_vec();
        Some(self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut sealed).ok()?.to_vec())
    }
}

impl Codec for StoredProtobuf {
    fn encode(&self, object: &dyn Object) -> Result<Vec<u8>, String> {
        if let Some(custom) = object.downcast_ref::<Custom>() {
            // Defaults can nest it deeper than could be read back.
            custom
                .members
                .values()
                .try_for_each(|own| RawJson::parse(own.text()).map(drop))
                .map_err(|why| why.to_string())?;
            return Ok(json::to_vec(custom));
        }
        let envelope = protobuf::to_envelope(object.type_meta(), object);
        match object.downcast_ref::<Secret>() {
            Some(_) => self.encrypt(envelope).map_err(|_| "the system gives no random numbers".into()),
            None => Ok(envelope),
        }
    }

    fn decode(&self, bytes: &[u8]) -> Result<Box<dyn Object>, String> {
        if bytes.starts_with(b"{") {
            return Ok(Box::new(json::parse::<Custom>(bytes).map_err(|error| error.to_string())?));
        }
        let wrong_key = "it is a Secret that was encrypted with another key; restore keys/secrets.key";
        let decrypted =
            bytes.strip_prefix(ENCRYPTED).map(|sealed| self.decrypt(sealed).ok_or(wrong_key)).transpose()?;
        let envelope = decrypted.as_deref().unwrap_or(bytes);
        let (type_meta, message) = protobuf::open_envelope(envelope).map_err(|error| error.to_string())?;
        let built_in = BuiltIn::of_kind(&type_meta.api_version, &type_meta.kind);
        let mut object = (built_in.ok_or_else(|| format!("its kind is unknown: {type_meta:?}"))?.create)();
        protobuf::read(&mut *object, message).map_err(|error| error.to_string())?;
        *object.type_meta_mut() = type_meta;
        // Protobuf does not carry the kinds of embedded objects, such as a StatefulSet's claim templates.
        if let Some(set) = object.downcast_mut::<StatefulSet>() {
            for template in &mut set.spec.volume_claim_templates {
                template.type_meta = PersistentVolumeClaim::own_type_meta();
            }
        }
        Ok(object)
    }
}
