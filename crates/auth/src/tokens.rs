//! Service account tokens: JWTs signed with ES256.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

use crate::KeyError;

/// Also the audience of a token that names none.
pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

pub struct TokenSigner {
    key: EcdsaKeyPair,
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
        Ok(Self { key: key.map_err(KeyError::of)?, header })
    }

    pub fn sign(&self, claims: &Value) -> Result<String, KeyError> {
        let signed = format!("{}.{}", self.header, BASE64.encode(claims.to_string()));
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).map_err(KeyError::of)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{ECDSA_P256_SHA256_FIXED, KeyPair, UnparsedPublicKey};

    use super::*;

    #[test]
    fn a_token_carries_its_claims_under_a_valid_signature() {
        let signer = TokenSigner::from_pem(&TokenSigner::generate().unwrap()).unwrap();
        let token = signer.sign(&json!({"sub": "me"})).unwrap();
        let (signed, signature) = token.rsplit_once('.').unwrap();
        let public = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, signer.key.public_key());
        assert!(public.verify(signed.as_bytes(), &BASE64.decode(signature).unwrap()).is_ok());
        assert_eq!(BASE64.decode(signed.split_once('.').unwrap().1).unwrap(), br#"{"sub":"me"}"#);
    }
}
