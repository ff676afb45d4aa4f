//! Authentication by the ID tokens of an OpenID Connect provider.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use keelson_api::Time;
use keelson_api::user::User;
use ring::signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::Deserialize;
use serde_json::Value;

pub const ALGORITHMS: [&str; 8] = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384"];
const LEEWAY_SECONDS: f64 = 60.0;

/// Whose tokens count, and how their claims become a user.
#[derive(Clone, Default)]
pub struct Provider {
    pub issuer: String,
    pub client_id: String,
    pub username_claim: String,
    /// `-` is none. The default is the issuer and `#`, unless the claim is `email`.
    pub username_prefix: Option<String>,
    pub groups_claim: Option<String>,
    pub groups_prefix: String,
    pub required_claims: Vec<(String, String)>,
    pub algorithms: Vec<String>,
}

#[derive(Default, Deserialize)]
pub struct KeySet {
    keys: Vec<Key>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Key {
    kid: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
}

/// A token that names the provider as its issuer. Nothing in it is believed yet.
pub struct Unverified<'a> {
    header: Header,
    claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

impl Provider {
    pub fn recognise<'a>(&self, token: &'a str) -> Option<Unverified<'a>> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let claims: Value = serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()?;
        let header = serde_json::from_slice(&BASE64.decode(header).ok()?).ok()?;
        (claims["iss"] == *self.issuer).then_some(Unverified {
            header,
            claims,
            signed,
            signature: BASE64.decode(signature).ok()?,
        })
    }

    pub fn user(&self, token: &Unverified<'_>, keys: &KeySet, now: Time) -> Result<User, &'static str> {
        let require = |condition: bool, why: &'static str| if condition { Ok(()) } else { Err(why) };
        let (claims, now) = (&token.claims, now.unix() as f64);
        require(self.algorithms.contains(&token.header.alg), "it is signed with an algorithm that is not allowed")?;
        require(keys.have_signed(token), "no key of the provider has signed it")?;
        require(claims["exp"].as_f64().is_some_and(|end| now < end), "it has expired")?;
        require(claims["nbf"].as_f64().is_none_or(|start| start <= now + LEEWAY_SECONDS), "it is not valid yet")?;
        require(
            texts(&claims["aud"]).is_some_and(|all| all.contains(&self.client_id.as_str())),
            "it is meant for another client",
        )?;
        require(
            self.required_claims.iter().all(|(claim, value)| claims[claim] == *value),
            "it lacks a required claim",
        )?;

        let by_mail = self.username_claim == "email";
        require(
            !by_mail || claims.get("email_verified").is_none_or(|verified| verified == true),
            "its mail address is not verified",
        )?;
        let name = claims[&self.username_claim]
            .as_str()
            .filter(|name| !name.is_empty())
            .ok_or("it lacks the claim that names the user")?;
        let name = match self.username_prefix.as_deref() {
            Some("-") => name.into(),
            None if by_mail => name.into(),
            None => format!("{}#{name}", self.issuer),
            Some(prefix) => format!("{prefix}{name}"),
        };
        let groups = self.groups_claim.as_ref().map_or(Some(Vec::new()), |claim| texts(&claims[claim]));
        let groups = groups.ok_or("its groups are neither text nor a list of texts")?;
        let groups: Vec<String> = groups.iter().map(|group| format!("{}{group}", self.groups_prefix)).collect();
        Ok(User::authenticated(&name, &groups.iter().map(String::as_str).collect::<Vec<_>>()))
    }
}

fn texts(claim: &Value) -> Option<Vec<&str>> {
    match claim {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(Value::as_str).collect(),
        one => Some(vec![one.as_str()?]),
    }
}

impl KeySet {
    pub fn have_signed(&self, token: &Unverified<'_>) -> bool {
        let mut named = self.keys.iter().filter(|key| token.header.kid.as_ref().is_none_or(|id| *id == key.kid));
        named.any(|key| key.verify(token).is_some())
    }
}

impl Key {
    fn verify(&self, token: &Unverified<'_>) -> Option<()> {
        let (signed, decode) = (token.signed.as_bytes(), |text: &str| BASE64.decode(text.trim_end_matches('=')).ok());
        let by_rsa = |parameters: &RsaParameters| {
            // Some providers write the modulus as a signed number.
            let n: Vec<u8> = decode(&self.n)?.into_iter().skip_while(|&byte| byte == 0).collect();
            RsaPublicKeyComponents { n, e: decode(&self.e)? }.verify(parameters, signed, &token.signature).ok()
        };
        let by_curve = |algorithm| {
            let uncompressed_point = [vec![4], decode(&self.x)?, decode(&self.y)?].concat();
            UnparsedPublicKey::new(algorithm, uncompressed_point).verify(signed, &token.signature).ok()
        };
        match token.header.alg.as_str() {
            "RS256" => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            "RS384" => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            "RS512" => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            "PS256" => by_rsa(&signature::RSA_PSS_2048_8192_SHA256),
            "PS384" => by_rsa(&signature::RSA_PSS_2048_8192_SHA384),
            "PS512" => by_rsa(&signature::RSA_PSS_2048_8192_SHA512),
            "ES256" => by_curve(&signature::ECDSA_P256_SHA256_FIXED),
            "ES384" => by_curve(&signature::ECDSA_P384_SHA384_FIXED),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::TokenSigner;

    #[test]
    fn claims_become_a_user_only_if_all_of_them_hold() {
        let [signer, stranger] = [(); 2].map(|()| TokenSigner::from_pem(&TokenSigner::generate().unwrap()).unwrap());
        let keys = serde_json::from_value(signer.key_set()).unwrap();
        let provider = Provider {
            issuer: "https://id".into(),
            client_id: "k".into(),
            username_claim: "email".into(),
            groups_claim: Some("teams".into()),
            groups_prefix: "id:".into(),
            required_claims: vec![("org".into(), "shop".into())],
            algorithms: vec!["ES256".into()],
            ..Provider::default()
        };
        let check = |provider: &Provider, signer: &TokenSigner, claim: &str, value: Value| {
            let mut claims =
                json!({"iss": "https://id", "aud": "k", "exp": 2000, "sub": "7", "email": "a@b", "org": "shop"});
            claims[claim] = value;
            let token = signer.sign(&claims).unwrap();
            let user = provider.user(&provider.recognise(&token)?, &keys, Time::from_unix(1000)).ok()?;
            Some(format!("{} {}", user.username, user.groups[0]))
        };
        for (claim, value, expected) in [
            ("teams", json!(["dev", "ops"]), Some("a@b id:dev")),
            ("teams", json!("ops"), Some("a@b id:ops")),
            ("aud", json!(["other", "k"]), Some("a@b system:authenticated")),
            ("teams", json!([1]), None),
            ("aud", json!("other"), None),
            ("iss", json!("https://other"), None),
            ("exp", json!(999), None),
            ("exp", Value::Null, None),
            ("nbf", json!(1500), None),
            ("org", json!("lab"), None),
            ("email_verified", json!(false), None),
        ] {
            assert_eq!(check(&provider, &signer, claim, value.clone()).as_deref(), expected, "{claim}: {value}");
        }
        assert_eq!(check(&provider, &stranger, "teams", json!("ops")), None);
        assert_eq!(
            check(&Provider { algorithms: vec!["RS256".into()], ..provider.clone() }, &signer, "teams", json!("ops")),
            None
        );
        let by_subject = Provider { username_claim: "sub".into(), ..provider };
        assert_eq!(check(&by_subject, &signer, "teams", json!("ops")).unwrap(), "https://id#7 id:ops");
    }
}
