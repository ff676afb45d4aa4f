//! Authentication by bearer token: a service account's, or a bootstrap token.

use keelson_api::core::v1::{Node, Pod, Secret, ServiceAccount};
use keelson_api::user::User;
use keelson_api::{Cluster, Served, Str, Time, format_str};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use crate::{ISSUER, TokenSigner};

/// Allows for clocks that differ, and lets a terminating pod use its token to the end of its grace period.
const LEEWAY_SECONDS: i64 = 60;
const BOOTSTRAPPERS: &str = "system:bootstrappers";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("the token was not issued by this cluster")]
    Unknown,
    #[error("the token has expired, or is not valid yet")]
    Expired,
    #[error("the token is meant for another audience")]
    Audience,
    #[error("the {0} that the token belongs to is gone")]
    Orphaned(&'static str),
}

/// Whom a token identifies, and to which of the audiences that were asked about.
pub struct Bearer {
    pub user: User,
    pub audiences: Vec<Str>,
}

#[derive(Deserialize)]
struct Claims {
    iss: Str,
    aud: Vec<Str>,
    nbf: i64,
    exp: i64,
    jti: Str,
    #[serde(rename = "kubernetes.io")]
    private: Private,
}

#[derive(Deserialize)]
struct Private {
    namespace: Str,
    serviceaccount: Holder,
    pod: Option<Holder>,
    secret: Option<Holder>,
    node: Option<Holder>,
}

#[derive(Deserialize)]
struct Holder {
    name: Str,
    uid: Str,
}

impl Bearer {
    /// With no `audiences`, the token must be meant for the API server.
    pub fn of(
        token: &str,
        audiences: &[Str],
        signer: &TokenSigner,
        cluster: &dyn Cluster,
        now: Time,
    ) -> Result<Self, TokenError> {
        let own = [Str::const_new(ISSUER)];
        let (user, meant_for) = match token.split_once('.') {
            Some((id, secret)) if id.len() == 6 => (bootstrap_user(id, secret, cluster, now)?, own.to_vec()),
            _ => {
                let signed = signer.verify(token).ok_or(TokenError::Unknown)?;
                match serde_json::from_slice::<Claims>(&signed).ok().filter(|claims| claims.iss == ISSUER) {
                    Some(claims) => (account_user(&claims, cluster, now)?, claims.aud),
                    None => (crate::legacy::user(token, &signed, cluster)?, own.to_vec()),
                }
            }
        };
        let asked = if audiences.is_empty() { &own } else { audiences };
        let audiences: Vec<Str> = asked.iter().filter(|&audience| meant_for.contains(audience)).cloned().collect();
        if audiences.is_empty() { Err(TokenError::Audience) } else { Ok(Self { user, audiences }) }
    }
}

impl Holder {
    fn require<T: Served>(&self, namespace: &str, cluster: &dyn Cluster, now: Time) -> Result<(), TokenError> {
        let is_alive = cluster.get::<T>(namespace, &self.name).is_some_and(|held| {
            let deadline = held.meta().deletion_timestamp;
            held.meta().uid == self.uid && deadline.is_none_or(|deadline| now <= deadline.plus_seconds(LEEWAY_SECONDS))
        });
        if is_alive { Ok(()) } else { Err(TokenError::Orphaned(T::KIND)) }
    }
}

fn account_user(claims: &Claims, cluster: &dyn Cluster, now: Time) -> Result<User, TokenError> {
    if now.unix() < claims.nbf.saturating_sub(LEEWAY_SECONDS) || now.unix() > claims.exp.saturating_add(LEEWAY_SECONDS)
    {
        return Err(TokenError::Expired);
    }
    let Private { namespace, serviceaccount, pod, secret, node } = &claims.private;
    serviceaccount.require::<ServiceAccount>(namespace, cluster, now)?;
    match (pod, secret, node) {
        // Beside a pod, the node is only information.
        (Some(pod), ..) => pod.require::<Pod>(namespace, cluster, now)?,
        (_, Some(secret), _) => secret.require::<Secret>(namespace, cluster, now)?,
        (.., Some(node)) => node.require::<Node>("", cluster, now)?,
        _ => {}
    }
    let mut user = User { uid: serviceaccount.uid.clone(), ..User::service_account(namespace, &serviceaccount.name) };
    let mut add = |key: &str, value: Str| user.extra.insert(format_str!("authentication.kubernetes.io/{key}"), [value]);
    add("credential-id", format_str!("JTI={}", claims.jti));
    for (kind, holder) in [("pod", pod), ("node", node)] {
        if let Some(Holder { name, uid }) = holder {
            add(&format!("{kind}-name"), name.clone());
            add(&format!("{kind}-uid"), uid.clone());
        }
    }
    Ok(user)
}

fn bootstrap_user(id: &str, presented: &str, cluster: &dyn Cluster, now: Time) -> Result<User, TokenError> {
    let secret = cluster.get::<Secret>("kube-system", &format!("bootstrap-token-{id}")).ok_or(TokenError::Unknown)?;
    let text = |key: &str| secret.data.get(key).and_then(|value| str::from_utf8(&value.0).ok()).unwrap_or_default();
    // Comparing digests tells nothing, by its time, of where the secrets differ.
    let matches =
        digest(&SHA256, presented.as_bytes()).as_ref() == digest(&SHA256, text("token-secret").as_bytes()).as_ref();
    let mut groups: Vec<&str> = text("auth-extra-groups").split(',').filter(|group| !group.is_empty()).collect();
    let is_usable = secret.type_ == "bootstrap.kubernetes.io/token"
        && !secret.metadata.is_deleting()
        && (text("token-id"), text("usage-bootstrap-authentication")) == (id, "true")
        && groups.iter().all(|group| group.starts_with("system:bootstrappers:"));
    if !matches || presented.len() != 16 || !is_usable {
        return Err(TokenError::Unknown);
    }
    if !text("expiration").is_empty() && !text("expiration").parse().is_ok_and(|end: Time| now < end) {
        return Err(TokenError::Expired);
    }
    groups.insert(0, BOOTSTRAPPERS);
    Ok(User::authenticated(&format!("system:bootstrap:{id}"), &groups))
}
