//! ServiceAccounts.

use keelson_api::core::v1::ObjectReference;
use keelson_api::core::v1::ServiceAccount;

use crate::prelude::*;

impl Strategy for ServiceAccount {
    const POLICY: Policy = RETURNS_DELETED;
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), integer("Secrets", "How many Secrets the account lists.", |own| count(own.secrets.len())), age()];

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        for secret in &mut self.secrets {
            *secret = ObjectReference { name: secret.name.clone(), ..ObjectReference::default() };
        }
    }
}
