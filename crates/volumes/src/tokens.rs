//! A pod's service account tokens.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use keelson_api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use keelson_api::core::v1::{Pod, ServiceAccount, ServiceAccountTokenProjection};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{Str, Time};
use keelson_client::Client;

use crate::{Error, Result};

const LONGEST_USE: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_USE: Duration = Duration::from_secs(10);

/// By audience and lifetime.
#[derive(Default)]
pub struct Tokens(BTreeMap<(Str, Option<i64>), Token>);

struct Token {
    text: Str,
    expires: Time,
    /// A clock that is set back to before its start makes the token invalid.
    in_use: Range<SystemTime>,
}

fn key(wanted: &ServiceAccountTokenProjection) -> (Str, Option<i64>) {
    (wanted.audience.clone(), wanted.expiration_seconds)
}

fn period_of_use(lifetime: Duration) -> Duration {
    (lifetime / 5 * 4).clamp(SHORTEST_USE, LONGEST_USE)
}

impl Tokens {
    pub fn get(&self, wanted: &ServiceAccountTokenProjection) -> Result<&[u8]> {
        self.0.get(&key(wanted)).map(|token| token.text.as_bytes()).ok_or_else(|| Error::new("no token was issued"))
    }

    pub fn with_expiry(&self, wanted: &ServiceAccountTokenProjection) -> Option<(&str, Time)> {
        self.0.get(&key(wanted)).map(|token| (token.text.as_str(), token.expires))
    }

    pub fn next_renewal(&self) -> Option<SystemTime> {
        self.0.values().map(|token| token.in_use.end).min()
    }

    /// Asks for a token unless the one held is fresh.
    pub async fn renew(&mut self, client: &Client, pod: &Pod, wanted: &ServiceAccountTokenProjection) -> Result<()> {
        let now = SystemTime::now();
        if self.0.get(&key(wanted)).is_some_and(|token| token.in_use.contains(&now)) {
            return Ok(());
        }
        let name = if pod.spec.service_account_name.is_empty() { "default" } else { &pod.spec.service_account_name };
        let account = ObjectMeta::named(&pod.metadata.namespace, name);
        let spec = TokenRequestSpec {
            audiences: Some(wanted.audience.clone()).filter(|audience| !audience.is_empty()).into_iter().collect(),
            expiration_seconds: wanted.expiration_seconds,
            bound_object_ref: Some(Box::new(BoundObjectReference {
                api_version: "v1".into(),
                kind: "Pod".into(),
                name: pod.metadata.name.clone(),
                uid: pod.metadata.uid.clone(),
            })),
        };
        let request = TokenRequest { spec, ..TokenRequest::default() };
        let issued = client.create_subresource::<ServiceAccount, _>(&account, "token", request).await;
        let status = &issued.map_err(|error| Error(format!("cannot get a token for {name:?}: {error}")))?.status;
        let in_use = now..now + period_of_use(status.expiration_timestamp.remaining());
        self.0.insert(key(wanted), Token { text: status.token.clone(), expires: status.expiration_timestamp, in_use });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_renewed_at_four_fifths_and_at_least_daily() {
        let periods = [3600, 365 * 86400, 0].map(|seconds| period_of_use(Duration::from_secs(seconds)).as_secs());
        assert_eq!(periods, [2880, 86400, 10]);
    }
}
