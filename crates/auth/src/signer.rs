//! Service account tokens: JWTs signed with ES256.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use serde_json::{Value, json};

use crate::KeyError;

/// Also the audience of a token that names none.
pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

pub struct TokenSigner {
    key: EcdsaKeyPair,
    key_id: String,
    header: String,
}

impl TokenSigner {
    /// A new key, in PEM.
    pub fn generate() -> Result<String, KeyError> {
        Ok(crate::authority::new_key()?.serialize_pem())
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let pair = rcgen::KeyPair::from_pem(pem).map_err(KeyError::of)?;
        let key =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pair.serialized_der(), &SystemRandom::new());
        let public = rcgen::PublicKeyData::subject_public_key_info(&pair);
        let key_id = BASE64.encode(ring::digest::digest(&ring::digest::SHA256, &public));
        let header = BASE64.encode(json!({"alg": "ES256", "kid": key_id}).to_string());
        Ok(Self { key: key.map_err(KeyError::of)?, key_id, header })
    }

    pub fn sign(&self, claims: &Value) -> Result<String, KeyError> {
        let signed = format!("{}.{}", self.header, BASE64.encode(claims.to_string()));
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).map_err(KeyError::of)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// The claims of a token that this key signed.
    pub fn verify(&self, token: &str) -> Option<Vec<u8>> {
        let (signed, signature) = token.rsplit_once('.')?;
        let claims = signed.strip_prefix(&self.header)?.strip_prefix('.')?;
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.key.public_key());
        key.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        BASE64.decode(claims).ok()
    }

    /// The JSON Web Key Set by which others verify the tokens.
    pub fn key_set(&self) -> Value {
        // An uncompressed point: one byte that says so, and the two coordinates.
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        let (x, y) = (BASE64.encode(x), BASE64.encode(y));
        json!({"keys": [{"use": "sig", "kty": "EC", "kid": self.key_id, "crv": "P-256", "alg": "ES256", "x": x, "y": y}]})
    }
}
