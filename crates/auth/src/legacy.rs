//! The tokens that Secrets hold for service accounts. They have no end, and hold for as long as their Secret has them.

use keelson_api::Cluster;
use keelson_api::core::v1::{Secret, ServiceAccount};
use keelson_api::user::User;
use serde_json::{Value, json};

use crate::{KeyError, TokenError, TokenSigner};

const ISSUER: &str = "kubernetes/serviceaccount";
const NAMESPACE: &str = "kubernetes.io/serviceaccount/namespace";
const SECRET: &str = "kubernetes.io/serviceaccount/secret.name";
const ACCOUNT: &str = "kubernetes.io/serviceaccount/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/serviceaccount/service-account.uid";

impl TokenSigner {
    pub fn sign_for_secret(&self, account: &ServiceAccount, secret: &Secret) -> Result<String, KeyError> {
        let (namespace, name) = (account.metadata.namespace.as_str(), account.metadata.name.as_str());
        self.sign(&json!({
            "iss": ISSUER,
            "sub": User::service_account(namespace, name).username.as_str(),
            NAMESPACE: namespace,
            SECRET: secret.metadata.name.as_str(),
            ACCOUNT: name,
            ACCOUNT_UID: account.metadata.uid.as_str(),
        }))
    }
}

/// `claims` are the token's, verified.
pub(crate) fn user(token: &str, claims: &[u8], cluster: &dyn Cluster) -> Result<User, TokenError> {
    let claims = serde_json::from_slice::<Value>(claims).ok().filter(|claims| claims["iss"] == ISSUER);
    let claims = claims.ok_or(TokenError::Unknown)?;
    let [namespace, secret, name, uid] =
        [NAMESPACE, SECRET, ACCOUNT, ACCOUNT_UID].map(|claim| claims[claim].as_str().unwrap_or_default());
    let holds_it = cluster.get::<Secret>(namespace, secret).is_some_and(|secret| {
        !secret.metadata.is_deleting() && secret.data.get("token").is_some_and(|held| held.0 == token.as_bytes())
    });
    if !holds_it {
        return Err(TokenError::Orphaned("Secret"));
    }
    match cluster.get::<ServiceAccount>(namespace, name) {
        Some(account) if account.metadata.uid == uid && !account.metadata.is_deleting() => {
            Ok(User { uid: uid.into(), ..User::service_account(namespace, name) })
        }
        _ => Err(TokenError::Orphaned("ServiceAccount")),
    }
}
