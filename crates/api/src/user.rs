//! Who makes a request.

use crate::authentication::v1::UserInfo;

pub type User = UserInfo;

/// Members may do anything.
pub const MASTERS: &str = "system:masters";
pub const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";

impl UserInfo {
    pub fn authenticated(name: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().chain(&[AUTHENTICATED]).map(|&group| group.into()).collect();
        Self { username: name.into(), groups, ..Self::default() }
    }

    pub fn anonymous() -> Self {
        Self { username: "system:anonymous".into(), groups: vec![UNAUTHENTICATED.into()], ..Self::default() }
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}
