//! A ClusterRole with an aggregation rule has the rules of the roles that it selects.

use std::sync::Arc;

use keelson_api::rbac::v1::{ClusterRole, PolicyRule};
use keelson_api::{ObjectKey, Selector};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Plan, Step};

pub async fn run(executor: Executor) {
    let (roles, queue) = (executor.caches.of::<ClusterRole>(), WorkQueue::default());
    roles.synced().await;
    let gathering = roles.index("gathering", |role| role.aggregation_rule.iter().map(|_| "yes".into()).collect());
    let keys = queue.clone();
    roles.on_change(move |_, _| gathering.get("yes").iter().for_each(|role| keys.add(role.metadata.key())));
    executor
        .drive(&queue, move |key: &ObjectKey| roles.get(key).map(|role| plan(&role, &roles.all())).unwrap_or_default())
        .await;
}

fn plan(role: &ClusterRole, all: &[Arc<ClusterRole>]) -> Plan {
    let Some(aggregation) = &role.aggregation_rule else { return Plan::default() };
    let mut rules: Vec<PolicyRule> = Vec::new();
    for selector in aggregation.cluster_role_selectors.iter().filter_map(|selector| Selector::from_api(selector).ok()) {
        let parts = all
            .iter()
            .filter(|part| part.metadata.name != role.metadata.name && selector.matches(&part.metadata.labels));
        for rule in parts.flat_map(|part| &part.rules) {
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
    }
    Plan::at_once((rules != role.rules).then(|| Step::update(ClusterRole { rules, ..role.clone() })))
}
