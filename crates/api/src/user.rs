//! Who makes a request.

use crate::authentication::v1::UserInfo;

pub type User = UserInfo;

/// Members may do anything.
pub const MASTERS: &str = "system:masters";
pub const AUTHENTICATED: &str = "system:authenticated";
pub const UNAUTHENTICATED: &str = "system:unauthenticated";
pub const ANONYMOUS: &str = "system:anonymous";
pub const NODES: &str = "system:nodes";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const NODE_PREFIX: &str = "system:node:";

impl UserInfo {
    pub fn authenticated(name: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().chain(&[AUTHENTICATED]).map(|&group| group.into()).collect();
        Self { username: name.into(), groups, ..Self::default() }
    }

    pub fn anonymous() -> Self {
        Self { username: ANONYMOUS.into(), groups: vec![UNAUTHENTICATED.into()], ..Self::default() }
    }

    pub fn service_account(namespace: &str, name: &str) -> Self {
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        Self::authenticated(&format!("{ACCOUNT_PREFIX}{namespace}:{name}"), &groups)
    }

    pub fn node(name: &str) -> Self {
        Self::authenticated(&format!("{NODE_PREFIX}{name}"), &[NODES])
    }

    /// The account's namespace and name.
    pub fn as_service_account(&self) -> Option<(&str, &str)> {
        self.username.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')
    }

    /// The node's name.
    pub fn as_node(&self) -> Option<&str> {
        self.username.strip_prefix(NODE_PREFIX).filter(|name| !name.is_empty() && self.is_in(NODES))
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}
