//! Service addresses and node ports.
//!
//! Each one in use has a claim in the store, made by compare-and-swap before the Service is written and removed after
//! it no longer needs it. A crash in between leaves a spare claim, never a double use, and the next start sweeps it up.
//! The claims on addresses are the API's IPAddress objects; those on ports have the same form, in a private collection.

use std::collections::{BTreeMap, BTreeSet};
use std::{net::Ipv4Addr, ops::RangeInclusive, sync::Arc};

use keelson_api::core::v1::Service;
use keelson_api::meta::v1::{ObjectMeta, StatusCause};
use keelson_api::networking::v1::{IPAddress, IPAddressSpec, ParentReference};
use keelson_api::{ApiError, ApiResult, Kind, Object, ObjectKey, Served, Str, Time, format_str};
use keelson_store::{Collection, Mutation, Write};

use super::{Call, Pipeline};

const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;
const MANAGED_BY: (&str, &str) = ("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pool {
    Addresses,
    Ports,
}

type Claim = (Pool, u32);

/// What one write to a Service takes and gives back.
#[derive(Default)]
pub(super) struct Allocation {
    service: ObjectKey,
    taken: Vec<Claim>,
    freed: Vec<Claim>,
}

fn claims_of(service: &Service) -> BTreeSet<Claim> {
    let address = service.spec.cluster_ip.parse::<Ipv4Addr>().ok().map(|address| (Pool::Addresses, address.to_bits()));
    let ports = service.spec.ports.iter().map(|port| port.node_port).chain([service.spec.health_check_node_port]);
    ports.filter(|&port| port > 0).map(|port| (Pool::Ports, port.unsigned_abs())).chain(address).collect()
}

fn key_of((pool, number): Claim) -> ObjectKey {
    let name =
        if pool == Pool::Addresses { format_str!("{}", Ipv4Addr::from(number)) } else { format_str!("{number}") };
    ObjectKey { namespace: Str::default(), name }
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
        self.pipeline.claims(claim.0).get(&key_of(claim)).is_none()
    }

    fn refuse(&self, field: &str, value: &dyn std::fmt::Display, why: &str) -> ApiError {
        let message = format_str!("Invalid value: {value}: {why}");
        let cause = StatusCause { reason: "FieldValueInvalid".into(), field: field.into(), message };
        ApiError::invalid("", Service::KIND, &self.name, vec![cause])
    }

    fn address(&self, service: &mut Service) -> ApiResult<()> {
        let (spec, network) = (&mut service.spec, self.pipeline.parts.service_range);
        let range = network.network().to_bits() + 1..=network.broadcast().to_bits() - 1;
        // Validation refuses one that wants IPv6, and explains more than a clash with its address would.
        let needs_one = spec.type_ != "ExternalName" && spec.ip_families.first().is_none_or(|family| family != "IPv6");
        if spec.cluster_ip.is_empty() && spec.cluster_ips.is_empty() && needs_one {
            // The first address is for default/kubernetes, even while that is missing.
            let (range, reserved) =
                (range.start() + 1..=*range.end(), (network.hostmask().to_bits() / 16).clamp(16, 256));
            let full = || ApiError::internal(format_args!("every Service address in {network} is in use"));
            let number = pick(range, reserved, |number| self.is_free((Pool::Addresses, number))).ok_or_else(full)?;
            spec.cluster_ip = key_of((Pool::Addresses, number)).name;
            spec.cluster_ips = vec![spec.cluster_ip.clone()];
        } else if let Ok(address) = spec.cluster_ip.parse::<Ipv4Addr>()
            && let claim = (Pool::Addresses, address.to_bits())
            && self.checks
            && !self.held.iter().any(|held| held.0 == Pool::Addresses)
        {
            if !range.contains(&claim.1) {
                let why = format!("the range of valid IPs is {network}");
                return Err(self.refuse("spec.clusterIPs", &address, &why));
            } else if !self.is_free(claim) {
                return Err(self.refuse("spec.clusterIPs", &address, "provided IP is already allocated"));
            }
        }
        Ok(())
    }

    fn ports(&self, service: &mut Service) -> ApiResult<()> {
        let (mut own, spec) = (claims_of(service), &mut service.spec);
        let balanced = spec.type_ == "LoadBalancer";
        let mut settle = |port: &mut i32, needed: bool, field: &str| {
            let claim = (Pool::Ports, port.unsigned_abs());
            if *port == 0 && needed {
                let is_free = |number| !own.contains(&(Pool::Ports, number)) && self.is_free((Pool::Ports, number));
                let number =
                    pick(NODE_PORTS, 86, is_free).ok_or_else(|| ApiError::internal("every node port is in use"))?;
                own.insert((Pool::Ports, number));
                *port = number as i32;
            } else if *port != 0 && self.checks && !self.held.contains(&claim) {
                if *port < 0 || !NODE_PORTS.contains(&claim.1) {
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
    fn claims(&self, pool: Pool) -> Arc<Collection> {
        self.parts.store.collection(if pool == Pool::Addresses { "ipaddresses.networking.k8s.io" } else { "nodeports" })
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
        chooser.address(service)?;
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
                self.release(&call.user.username, &allocation.taken[..done]).await;
                return outcome;
            }
        }
        Ok(true)
    }

    /// Frees what the Service no longer has if it was written, and otherwise what it would have had.
    pub(super) async fn settle(&self, call: &Call, allocation: &Allocation, written: bool) {
        self.release(&call.user.username, if written { &allocation.freed } else { &allocation.taken }).await;
    }

    pub(super) async fn release_all(&self, call: &Call, deleted: &dyn Object) {
        if let Some(service) = deleted.downcast_ref() {
            self.release(&call.user.username, &Vec::from_iter(claims_of(service))).await;
        }
    }

    async fn write_claim(&self, author: &str, claim: Claim, service: &ObjectKey) -> ApiResult<bool> {
        let (key, ObjectKey { namespace, name }) = (key_of(claim), service.clone());
        let parent = ParentReference { group: Str::default(), resource: "services".into(), namespace, name };
        let record = IPAddress {
            type_meta: IPAddress::own_type_meta(),
            metadata: ObjectMeta {
                uid: format_str!("{}", uuid::Uuid::new_v4()),
                creation_timestamp: Time::now(),
                labels: [("ipaddress.kubernetes.io/ip-family", "IPv4"), MANAGED_BY].into(),
                ..ObjectMeta::named("", &key.name)
            },
            spec: IPAddressSpec { parent_ref: Some(Box::new(parent)) },
        };
        let (collection, mutation) = (self.claims(claim.0), Mutation::Put(Box::new(record)));
        Ok(self.swap(Write { collection, key, expected: None, mutation, author: author.into() }).await?.is_some())
    }

    /// A failure is logged where it happens, and leaves a spare claim.
    async fn release(&self, author: &str, claims: &[Claim]) {
        for &claim in claims {
            let (collection, key) = (self.claims(claim.0), key_of(claim));
            let expected = collection.get(&key).map(|record| record.meta().revision());
            let _ =
                self.swap(Write { collection, key, expected, mutation: Mutation::Delete, author: author.into() }).await;
        }
    }

    /// Makes the claims agree with the Services. No Service may be written meanwhile.
    pub(crate) async fn repair_claims(&self, author: &str) -> ApiResult<()> {
        let mut used = BTreeMap::new();
        for service in self.parts.store.collection(&Service::resource().to_string()).in_namespace("") {
            used.extend(
                service.downcast_ref().into_iter().flat_map(claims_of).map(|claim| (claim, service.meta().key())),
            );
        }
        for pool in [Pool::Addresses, Pool::Ports] {
            for record in self.claims(pool).in_namespace("") {
                let meta = record.meta();
                let number = meta.name.parse().ok().or(meta.name.parse().ok().map(Ipv4Addr::to_bits));
                let Some(claim) = number.map(|number| (pool, number)) else { continue };
                if used.remove(&claim).is_none() && meta.labels.text(MANAGED_BY.0) == MANAGED_BY.1 {
                    self.release(author, &[claim]).await;
                }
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
