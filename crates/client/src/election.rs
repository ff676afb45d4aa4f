//! Elects one leader among processes, with a Lease that Kubernetes' own components would honour too.

use std::{collections::HashMap, time::Duration};

use keelson_api::coordination::v1::Lease;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiResult, MicroTime, Str};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::Client;

const NAMESPACE: &str = "kube-system";
const DURATION_SECONDS: i32 = 15;
/// A leader that has not renewed for this long stops, well before another may start.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(2);
const ONE_ATTEMPT: Duration = Duration::from_secs(4);

/// When each Lease was last seen to change. Only our own clock counts, since the holder's may differ.
#[derive(Default)]
pub struct Sightings(HashMap<Str, (Str, Instant)>);

impl Sightings {
    pub fn has_lapsed(&mut self, lease: &Lease) -> bool {
        let fresh = (lease.metadata.resource_version.clone(), Instant::now());
        let seen = self.0.entry(lease.metadata.name.clone()).or_insert_with(|| fresh.clone());
        if seen.0 != fresh.0 {
            *seen = fresh;
        }
        seen.1.elapsed().as_secs() >= lease.spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into()
    }
}

pub struct Election {
    client: Client,
    name: &'static str,
    identity: Str,
    sightings: Sightings,
    /// When the last attempt that succeeded began.
    renewed: Instant,
}

impl Election {
    /// No other running process may have this `identity`. One that is restarted under it leads again at once.
    pub fn new(client: Client, name: &'static str, identity: Str) -> Self {
        Self { client, name, identity, sightings: Sightings::default(), renewed: Instant::now() }
    }

    pub async fn win(&mut self) {
        let mut has_complained = false;
        loop {
            match timeout(ONE_ATTEMPT, self.attempt()).await {
                Ok(Ok(true)) => return,
                Ok(Err(error)) if error.code() != 409 && !std::mem::replace(&mut has_complained, true) => {
                    tracing::warn!("cannot stand for {}, and will keep trying: {error}", self.name);
                }
                _ => {}
            }
            sleep(PAUSE).await;
        }
    }

    /// Returns when the leader must stop.
    pub async fn hold(&mut self) {
        loop {
            let deadline = self.renewed + RENEWAL_DEADLINE;
            let renewal = async {
                sleep(PAUSE).await;
                timeout(ONE_ATTEMPT, self.attempt()).await
            };
            if matches!(timeout_at(deadline, renewal).await, Err(_) | Ok(Ok(Ok(false)))) {
                return;
            }
        }
    }

    /// Says whether we lead.
    async fn attempt(&mut self) -> ApiResult<bool> {
        let (began, now) = (Instant::now(), Some(MicroTime::now()));
        let held = match self.client.get::<Lease>(NAMESPACE, self.name).await {
            Err(error) if error.is_not_found() => None,
            found => Some(found?),
        };
        let empty = || Lease { metadata: ObjectMeta::named(NAMESPACE, self.name), ..Lease::default() };
        let mut lease = held.as_deref().cloned().unwrap_or_else(empty);
        let holder = lease.spec.holder_identity.clone().unwrap_or_default();
        if holder != self.identity {
            if !holder.is_empty() && !self.sightings.has_lapsed(&lease) {
                return Ok(false);
            }
            let transitions = lease.spec.lease_transitions.map_or(0, |count| count.saturating_add(1));
            (lease.spec.acquire_time, lease.spec.lease_transitions) = (now, Some(transitions));
        }
        let spec = &mut lease.spec;
        (spec.holder_identity, spec.renew_time) = (Some(self.identity.clone()), now);
        spec.lease_duration_seconds = Some(DURATION_SECONDS);
        if held.is_some() { self.client.update(lease).await } else { self.client.create(lease).await }?;
        self.renewed = began;
        Ok(true)
    }
}
