//! Whom a bearer token identifies: a service account, a joining node, or a user of the identity provider.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::{Str, Time};
use keelson_auth::oidc::{KeySet, Provider, Unverified};
use keelson_auth::{Bearer, ISSUER};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::outbound::{Outbound, Route, fetch};
use crate::pipeline::Pipeline;

const PATIENCE: Duration = Duration::from_secs(10);
/// Tokens with unknown keys cannot make us ask the provider more often than this.
const SHORTEST_USE: Duration = Duration::from_secs(2);
/// After this, a key that the provider has withdrawn stops counting.
const LONGEST_USE: Duration = Duration::from_secs(3600);

pub struct IdentityProvider {
    provider: Provider,
    authorities: Vec<u8>,
    /// With the time of the last attempt to get them.
    keys: parking_lot::Mutex<(Arc<KeySet>, Option<Instant>)>,
    fetching: Mutex<()>,
}

impl IdentityProvider {
    /// `authorities`, in PEM, vouch for the provider's server. With none, those of the system do.
    pub fn new(provider: Provider, authorities: Vec<u8>) -> Self {
        Self { provider, authorities, keys: Default::default(), fetching: Mutex::default() }
    }

    async fn keys_for(&self, token: &Unverified<'_>, outbound: &Outbound) -> Arc<KeySet> {
        let usable = || {
            let (keys, asked) = self.keys.lock().clone();
            let age = asked?.elapsed();
            (age < SHORTEST_USE || (age < LONGEST_USE && keys.have_signed(token))).then_some(keys)
        };
        if let Some(keys) = usable() {
            return keys;
        }
        let _alone = self.fetching.lock().await;
        if let Some(keys) = usable() {
            return keys;
        }
        let fetched = self.fetch_keys(outbound).await;
        let mut held = self.keys.lock();
        match fetched {
            Ok(keys) => held.0 = keys.into(),
            Err(why) => tracing::warn!("cannot get the keys of the identity provider {}: {why}", self.provider.issuer),
        }
        held.1 = Some(Instant::now());
        held.0.clone()
    }

    async fn fetch_keys(&self, outbound: &Outbound) -> Result<KeySet, String> {
        let (client, issuer) = (
            outbound.client(Route { authorities: self.authorities.clone(), ..Route::default() })?,
            &self.provider.issuer,
        );
        let metadata =
            fetch(client.get(format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))), PATIENCE)
                .await?;
        let metadata: Value =
            serde_json::from_slice(&metadata).map_err(|why| format!("its metadata is not JSON: {why}"))?;
        if metadata["issuer"] != **issuer {
            return Err(format!("it calls itself {}; give exactly that to --oidc-issuer-url", metadata["issuer"]));
        }
        let keys =
            fetch(client.get(metadata["jwks_uri"].as_str().ok_or("its metadata has no jwks_uri")?), PATIENCE).await?;
        serde_json::from_slice(&keys).map_err(|why| format!("its key set cannot be read: {why}"))
    }
}

impl Pipeline {
    /// With no `audiences`, the token must be meant for this server. The error says why it does not count.
    pub(crate) async fn bearer(&self, token: &str, audiences: &[Str]) -> Result<Bearer, String> {
        let outside = self
            .parts
            .identity_provider
            .as_ref()
            .and_then(|outside| Some((outside, outside.provider.recognise(token)?)));
        match outside {
            Some((outside, token)) if audiences.is_empty() || audiences.iter().any(|audience| audience == ISSUER) => {
                let keys = outside.keys_for(&token, &self.outbound).await;
                let user = outside
                    .provider
                    .user(&token, &keys, Time::now())
                    .map_err(|why| format!("the ID token does not count: {why}"))?;
                Ok(Bearer { user, audiences: vec![ISSUER.into()] })
            }
            _ => Bearer::of(token, audiences, &self.parts.tokens, &self.catalog, Time::now())
                .map_err(|why| why.to_string()),
        }
    }
}
