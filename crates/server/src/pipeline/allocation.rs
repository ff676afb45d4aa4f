//! Service addresses and node ports.
//!
//! Each one in use has a claim in the store, made by compare-and-swap before the Service is written and removed after
//! it no longer needs it. A crash in between leaves a spare claim, never a double use, and the next start sweeps it up.
//! The claims on addresses are the API's IPAddress objects; those on ports have the same form, in a private collection.

use std::collections::{BTreeMap, BTreeSet};
use std::{net::IpAddr, ops::RangeInclusive, sync::Arc};

use ipnet::IpNet;
use keelson_api::addresses::{Family, cluster_dns, nth};
use keelson_api::core::v1::Service;
use keelson_api::meta::v1::{ObjectMeta, StatusCause};
use keelson_api::networking::v1::{IPAddress, IPAddressSpec, ParentReference};
use keelson_api::{ApiError, ApiResult, Kind, Object, ObjectKey, Served, Shared, Str, Time, format_str};
use keelson_store::{Collection, Mutation, Write};

use super::{Call, Pipeline};

const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;
/// Longer than any request takes, so that another server's claim is not swept up before its Service is written.
const SETTLING_SECONDS: i64 = 120;
const ADDRESS_CLAIMS: &str = "ipaddresses.networking.k8s.io";
const PORT_CLAIMS: &str = "nodeports";
const MANAGED_BY: (&str, &str) = ("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Address(IpAddr),
    Port(u32),
}

/// What one write to a Service takes and gives back.
#[derive(Default)]
pub(super) struct Allocation {
    service: ObjectKey,
    taken: Vec<Claim>,
    freed: Vec<Claim>,
}

fn claims_of(service: &Service) -> BTreeSet<Claim> {
    let addresses = service.spec.cluster_ips.iter().filter_map(|address| address.parse().ok()).map(Claim::Address);
    let ports = service.spec.ports.iter().map(|port| port.node_port).chain([service.spec.health_check_node_port]);
    ports.filter(|&port| port > 0).map(|port| Claim::Port(port.unsigned_abs())).chain(addresses).collect()
}

fn key_of(claim: Claim) -> ObjectKey {
    let name = match claim {
        Claim::Address(address) => format_str!("{address}"),
        Claim::Port(port) => format_str!("{port}"),
    };
    ObjectKey { namespace: Str::default(), name }
}

fn holder(record: &dyn Object) -> Option<ObjectKey> {
    let parent = record.downcast_ref::<IPAddress>()?.spec.parent_ref.as_ref()?;
    Some(ObjectKey::new(&parent.namespace, &parent.name))
}

/// Any free number. The low end of a range is left for those who choose their own, until the rest is full.
fn pick(range: RangeInclusive<u32>, reserved: u32, is_free: impl Fn(u32) -> bool) -> Option<u32> {
    let (first, last) = range.into_inner();
    let low = first.saturating_add(reserved).min(last);
    let start = fastrand::u32(low..=last);
    (start..=last).chain(low..start).chain(first..low).find(|&number| is_free(number))
}

/// Fills in and checks the numbers of one Service.
struct Chooser<'a> {
    pipeline: &'a Pipeline,
    name: Str,
    held: BTreeSet<Claim>,
    /// Kubernetes does not check the numbers that a dry run asks for.
    checks: bool,
}

impl Chooser<'_> {
    fn is_free(&self, claim: Claim) -> bool {
        self.pipeline.claims(claim).get(&key_of(claim)).is_none()
    }

    fn refuse(&self, field: &str, value: &dyn std::fmt::Display, why: &str) -> ApiError {
        let message = format_str!("Invalid value: {value}: {why}");
        let cause = StatusCause { reason: "FieldValueInvalid".into(), field: field.into(), message };
        ApiError::invalid("", Service::KIND, &self.name, vec![cause])
    }

    fn addresses(&self, service: &mut Service) -> ApiResult<()> {
        let spec = &mut service.spec;
        if spec.type_ == "ExternalName" || spec.cluster_ip == "None" {
            return Ok(());
        }
        for (place, family) in spec.ip_families.iter().enumerate() {
            // Validation refuses a family that has no range, and explains more than a clash of addresses would.
            let mut ranges = self.pipeline.parts.service_ranges.iter().copied();
            let Some(range) = ranges.find(|range| family == Family::of(range.addr()).name()) else { break };
            match spec.cluster_ips.get(place).map(|address| address.parse()) {
                None => spec.cluster_ips.push(key_of(self.pick_address(range)?).name),
                Some(Ok(address)) if family == Family::of(address).name() => self.check_address(address, range)?,
                Some(_) => break,
            }
            if spec.cluster_ip.is_empty() {
                spec.cluster_ip = spec.cluster_ips[0].clone();
            }
        }
        Ok(())
    }

    fn pick_address(&self, range: IpNet) -> ApiResult<Claim> {
        let last = u32::MAX >> 32u8.saturating_sub(range.max_prefix_len() - range.prefix_len()).min(31);
        let claim = |offset: u32| nth(range, offset.into()).map(Claim::Address);
        let dns = Claim::Address(cluster_dns(range));
        let is_free = |offset| claim(offset).is_some_and(|claim| claim != dns && self.is_free(claim));
        // The first address is for default/kubernetes, even while that is missing, and the one for DNS goes last.
        let picked = pick(2..=last - 1, (last / 16).clamp(16, 256), is_free).and_then(claim);
        let full = || ApiError::internal(format_args!("every Service address in {range} is in use"));
        picked.or_else(|| self.is_free(dns).then_some(dns)).ok_or_else(full)
    }

    fn check_address(&self, address: IpAddr, range: IpNet) -> ApiResult<()> {
        let has_one = |held: &Claim| matches!(held, Claim::Address(own) if Family::of(*own) == Family::of(address));
        if !self.checks || self.held.iter().any(has_one) {
            Ok(())
        } else if !range.contains(&address) || [range.network(), range.broadcast()].contains(&address) {
            Err(self.refuse("spec.clusterIPs", &address, &format!("the range of valid IPs is {range}")))
        } else if !self.is_free(Claim::Address(address)) {
            Err(self.refuse("spec.clusterIPs", &address, "provided IP is already allocated"))
        } else {
            Ok(())
        }
    }

    fn ports(&self, service: &mut Service) -> ApiResult<()> {
        let (mut own, spec) = (claims_of(service), &mut service.spec);
        let balanced = spec.type_ == "LoadBalancer";
        let mut settle = |port: &mut i32, needed: bool, field: &str| {
            let claim = Claim::Port(port.unsigned_abs());
            if *port == 0 && needed {
                let is_free = |number| !own.contains(&Claim::Port(number)) && self.is_free(Claim::Port(number));
                let number =
                    pick(NODE_PORTS, 86, is_free).ok_or_else(|| ApiError::internal("every node port is in use"))?;
                own.insert(Claim::Port(number));
                *port = number as i32;
            } else if *port != 0 && self.checks && !self.held.contains(&claim) {
                if *port < 0 || !NODE_PORTS.contains(&port.unsigned_abs()) {
                    let why = "provided port is not in the valid range. The range of valid ports is 30000-32767";
                    return Err(self.refuse(field, port, why));
                } else if !self.is_free(claim) {
                    return Err(self.refuse(field, port, "provided port is already allocated"));
                }
            }
            Ok(())
        };
        if balanced || spec.type_ == "NodePort" {
            let needed = !balanced || spec.allocate_load_balancer_node_ports != Some(false);
            // One port number under several protocols shares one node port.
            let mut by_port: BTreeMap<i32, i32> =
                spec.ports.iter().filter(|port| port.node_port != 0).map(|port| (port.port, port.node_port)).collect();
            for (index, port) in spec.ports.iter_mut().enumerate() {
                match by_port.get(&port.port) {
                    Some(&shared) if port.node_port == 0 && needed => port.node_port = shared,
                    _ => settle(&mut port.node_port, needed, &format!("spec.ports[{index}].nodePort"))?,
                }
                by_port.insert(port.port, port.node_port);
            }
        }
        if balanced && spec.external_traffic_policy == "Local" {
            settle(&mut spec.health_check_node_port, true, "spec.healthCheckNodePort")?;
        }
        Ok(())
    }
}

impl Pipeline {
    fn claims(&self, like: Claim) -> Arc<Collection> {
        self.parts.store.collection(if matches!(like, Claim::Address(_)) { ADDRESS_CLAIMS } else { PORT_CLAIMS })
    }

    /// Gives a Service the numbers that it lacks, and checks those that it asks for. Other kinds need none.
    pub(super) fn allocate(
        &self,
        call: &Call,
        new: &mut dyn Object,
        old: Option<&dyn Object>,
    ) -> ApiResult<Allocation> {
        let Some(service) = new.downcast_mut::<Service>() else { return Ok(Allocation::default()) };
        let held = old.and_then(|old| old.downcast_ref()).map(claims_of).unwrap_or_default();
        let chooser =
            Chooser { pipeline: self, name: service.metadata.name.clone(), held, checks: !call.options.dry_run };
        chooser.addresses(service)?;
        chooser.ports(service)?;
        if call.options.dry_run {
            return Ok(Allocation::default());
        }
        let wanted = claims_of(service);
        let (taken, freed) = (&wanted - &chooser.held, &chooser.held - &wanted);
        Ok(Allocation { service: service.metadata.key(), taken: Vec::from_iter(taken), freed: Vec::from_iter(freed) })
    }

    /// Takes all the numbers, or none if another Service got one first.
    pub(super) async fn claim(&self, call: &Call, allocation: &Allocation) -> ApiResult<bool> {
        for (done, &claim) in allocation.taken.iter().enumerate() {
            let outcome = self.write_claim(&call.user.username, claim, &allocation.service).await;
            if outcome != Ok(true) {
                self.release(&call.user.username, &allocation.service, &allocation.taken[..done]).await;
                return outcome;
            }
        }
        Ok(true)
    }

    /// Frees what the Service no longer has if it was written, and otherwise what it would have had.
    pub(super) async fn settle(&self, call: &Call, allocation: &Allocation, stored: &ApiResult<Option<Shared>>) {
        let spare = match stored {
            Ok(Some(_)) => &allocation.freed,
            // It may have been written all the same.
            Err(error) if error.code() >= 500 => return,
            _ => &allocation.taken,
        };
        self.release(&call.user.username, &allocation.service, spare).await;
    }

    pub(super) async fn release_all(&self, call: &Call, deleted: &dyn Object) {
        if let Some(service) = deleted.downcast_ref() {
            self.release(&call.user.username, &deleted.meta().key(), &Vec::from_iter(claims_of(service))).await;
        }
    }

    async fn write_claim(&self, author: &str, claim: Claim, service: &ObjectKey) -> ApiResult<bool> {
        let (key, ObjectKey { namespace, name }) = (key_of(claim), service.clone());
        let parent = ParentReference { group: Str::default(), resource: "services".into(), namespace, name };
        let family = if let Claim::Address(address) = claim { Family::of(address) } else { Family::V4 };
        let record = IPAddress {
            type_meta: IPAddress::own_type_meta(),
            metadata: ObjectMeta {
                uid: format_str!("{}", uuid::Uuid::new_v4()),
                creation_timestamp: Time::now(),
                labels: [("ipaddress.kubernetes.io/ip-family", family.name()), MANAGED_BY].into(),
                ..ObjectMeta::named("", &key.name)
            },
            spec: IPAddressSpec { parent_ref: Some(Box::new(parent)) },
        };
        let (collection, mutation) = (self.claims(claim), Mutation::Put(Box::new(record)));
        Ok(self.swap(Write { collection, key, expected: None, mutation, author: author.into() }).await?.is_some())
    }

    /// A failure is logged where it happens, and leaves a spare claim.
    async fn release(&self, author: &str, service: &ObjectKey, claims: &[Claim]) {
        for &claim in claims {
            let record = self.claims(claim).get(&key_of(claim));
            if let Some(record) = record.filter(|record| holder(&**record).as_ref() == Some(service)) {
                self.remove_claim(author, claim, record.meta()).await;
            }
        }
    }

    async fn remove_claim(&self, author: &str, claim: Claim, record: &ObjectMeta) {
        let (collection, key, expected) = (self.claims(claim), record.key(), Some(record.revision()));
        let _ = self.swap(Write { collection, key, expected, mutation: Mutation::Delete, author: author.into() }).await;
    }

    /// Makes the claims agree with the Services. This server may write no Service meanwhile.
    pub(crate) async fn repair_claims(&self, author: &str) -> ApiResult<()> {
        let (store, mut used) = (&self.parts.store, BTreeMap::new());
        let records = [ADDRESS_CLAIMS, PORT_CLAIMS].map(|name| store.collection(name).in_namespace("")).concat();
        for service in store.collection(&Service::resource().to_string()).in_namespace("") {
            used.extend(
                service.downcast_ref().into_iter().flat_map(claims_of).map(|claim| (claim, service.meta().key())),
            );
        }
        for meta in records.iter().map(|record| record.meta()) {
            let Ok(claim) = meta.name.parse().map(Claim::Port).or(meta.name.parse().map(Claim::Address)) else {
                continue;
            };
            let is_settled = !store.is_shared() || meta.creation_timestamp.plus_seconds(SETTLING_SECONDS) < Time::now();
            if used.remove(&claim).is_none() && is_settled && meta.labels.text(MANAGED_BY.0) == MANAGED_BY.1 {
                self.remove_claim(author, claim, meta).await;
            }
        }
        for (claim, service) in used {
            self.write_claim(author, claim, &service).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_low_end_is_picked_last() {
        let mut taken = Vec::new();
        while let Some(number) = pick(10..=19, 3, |number| !taken.contains(&number)) {
            taken.push(number);
        }
        assert_eq!((taken.len(), &taken[7..]), (10, &[10, 11, 12][..]));
    }
}
