//! Gives each node a part of the cluster's range for its pods. The nodes themselves are the only record.

use std::{collections::HashSet, sync::Arc};

use ipnet::IpNet;
use keelson_api::core::v1::Node;
use keelson_api::{ApiResult, Served, Str};
use keelson_client::{Selection, WorkQueue};
use parking_lot::Mutex;
use serde_json::json;

use crate::executor::Executor;
use crate::plan::{Action, Plan, Step};

/// The UIDs of the nodes that have been told that no range is left.
type Told = HashSet<Str>;

pub async fn run(executor: Executor, clusters: Vec<IpNet>) {
    let queue = WorkQueue::default();
    let wake = queue.clone();
    executor.caches.of::<Node>().on_change(move |old, new| match (old, new) {
        (None, Some(added)) if added.spec.pod_cidr.is_empty() => wake.add(()),
        (Some(_), None) => wake.add(()),
        _ => {}
    });
    let told = Arc::new(Mutex::new(Told::new()));
    queue.run(executor.name, 1, |()| allocate(executor.clone(), clusters.clone(), told.clone())).await;
}

async fn allocate(executor: Executor, clusters: Vec<IpNet>, told: Arc<Mutex<Told>>) -> ApiResult<()> {
    // A live list, because a write whose answer was lost may have given out a range that the cache does not show.
    let nodes = executor.client.list::<Node>("", &Selection::default()).await?;
    let plan = plan(&clusters, &nodes, &mut told.lock());
    executor.execute(plan).await
}

fn free_parts(cluster: IpNet, nodes: &[Arc<Node>]) -> impl Iterator<Item = IpNet> {
    let length = cluster.prefix_len().max(if matches!(cluster, IpNet::V4(_)) { 24 } else { 64 });
    let texts = nodes.iter().flat_map(|node| node.spec.pod_cidrs.iter().chain([&node.spec.pod_cidr]));
    // Ranges that someone else gave out may be of any size.
    let (mut taken, mut wide) = (HashSet::new(), Vec::new());
    for range in texts.filter_map(|text| text.parse::<IpNet>().ok()) {
        match IpNet::new(range.addr(), length) {
            Ok(part) if range.prefix_len() >= length => taken.extend([part.trunc()]),
            _ => wide.push(range),
        }
    }
    let exhausted = wide.iter().any(|range| range.contains(&cluster));
    let parts = cluster.subnets(length).into_iter().flatten().take_while(move |_| !exhausted);
    parts.filter(move |part| !taken.contains(part) && !wide.iter().any(|range| range.contains(part)))
}

/// `clusters` has a range for each family.
fn plan(clusters: &[IpNet], nodes: &[Arc<Node>], told: &mut Told) -> Plan {
    let mut free: Vec<_> = clusters.iter().map(|&cluster| (cluster, free_parts(cluster, nodes))).collect();
    let mut waiting: Vec<&Node> =
        nodes.iter().map(|node| &**node).filter(|node| node.spec.pod_cidr.is_empty()).collect();
    waiting.sort_by_key(|node| node.metadata.creation_timestamp);
    let told_before = std::mem::take(told);
    Plan::at_once(waiting.into_iter().filter_map(|node| {
        let meta = &node.metadata;
        let taken = free.iter_mut().map(|(cluster, parts)| parts.next().map(|part| part.to_string()).ok_or(*cluster));
        let ranges = match taken.collect::<Result<Vec<_>, _>>() {
            Ok(ranges) => ranges,
            Err(cluster) => {
                told.insert(meta.uid.clone());
                let message = format!("No range is left in {cluster}; remove a node, or use a larger --cluster-cidr");
                return (!told_before.contains(&meta.uid))
                    .then(|| Step::warn(Node::resource(), meta, "CIDRNotAvailable", message));
            }
        };
        // A range cannot be changed once it is set, so this needs no guard against other writers.
        let patch =
            json!({"metadata": {"uid": meta.uid.as_str()}, "spec": {"podCIDR": ranges.first(), "podCIDRs": ranges}});
        Some(Step::new(Node::resource(), meta.key(), Action::Merge(patch)))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{object, outline};

    /// Plans twice over nodes `n0`, `n1` and so on that have these ranges.
    fn check(cluster: &str, ranges: &[&str], expected: [&str; 2]) {
        let node = |(at, range)| object(&format!("n{at}"), "", &format!("spec: {{podCIDR: '{range}'}}"));
        let (nodes, mut told): (Vec<_>, _) = (ranges.iter().enumerate().map(node).collect(), Told::new());
        assert_eq!([(); 2].map(|()| outline(&plan(&[cluster.parse().unwrap()], &nodes, &mut told))), expected);
    }

    #[test]
    fn ranges_overlap_none_that_is_in_use() {
        check("10.0.0.0/16", &["", "10.0.1.0/24", ""], ["patch n0 10.0.0.0/24, patch n2 10.0.2.0/24"; 2]);
        check("10.0.0.0/16", &["10.0.0.0/23", "10.0.2.128/25", ""], ["patch n2 10.0.3.0/24"; 2]);
        check("10.0.0.0/26", &[""], ["patch n0 10.0.0.0/26"; 2]);
        check("fd00::/48", &["fd00::/64", ""], ["patch n1 fd00:0:0:1::/64"; 2]);
    }

    #[test]
    fn a_node_that_gets_none_is_told_once() {
        check("10.0.0.0/24", &["10.0.0.0/24", ""], ["warn n1 CIDRNotAvailable", ""]);
        check("fd00::/16", &["fd00::/8", ""], ["warn n1 CIDRNotAvailable", ""]);
    }
}
