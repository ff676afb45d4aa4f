//! Leases.

use keelson_api::coordination::v1::Lease;

use crate::prelude::*;

impl Strategy for Lease {
    const POLICY: Policy = Policy { update_needs_version: true, ..CREATE_ON_UPDATE };
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), text("Holder", "Who holds the lease.", |own| commas(&own.spec.holder_identity)), age()];

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        // These two belong to coordinated leader election, whose gate is off.
        (self.spec.strategy, self.spec.preferred_holder) = (None, None);
    }

    fn validate(&self, at: At<'_>) {
        at.at_least("spec.leaseDurationSeconds", self.spec.lease_duration_seconds, 1);
        at.non_negative("spec.leaseTransitions", self.spec.lease_transitions);
    }
}
