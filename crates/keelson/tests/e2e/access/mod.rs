//! Who gets in, to what, and what is recorded of it.

mod audit;
mod certificates;
mod fairness;
mod identity_provider;
mod roles;
mod tokens;
mod walk;

use crate::harness::shorthand::*;

/// Gives a user one rule in the whole cluster. The rule is the inside of a YAML flow mapping.
fn grant(api: &Api, user: &str, rule: &str) {
    let role = json!({"metadata": {"generateName": "granted-"}, "rules": [yaml(&format!("{{{rule}}}"))]});
    let role = api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role);
    api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding(name(&role), user));
}

fn binding(role: &str, user: &str) -> Value {
    json!({
        "metadata": {"generateName": "bound-"}, "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": user}],
    })
}
