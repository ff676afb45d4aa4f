//! Which kinds have rules.

use std::collections::HashMap;
use std::sync::LazyLock;

use keelson_api::{Resource, Served};

use crate::Rules;
use crate::adapter::Adapter;
use crate::strategy::Strategy;

fn entry<T: Served + Strategy>() -> (&'static Resource, &'static dyn Rules) {
    (T::resource(), Adapter::<T>::leak(T::resource().namespaced))
}

macro_rules! kinds {
    ($($group:ident::$version:ident: $($kind:ident)+;)*) => {
        [$($(entry::<keelson_api::$group::$version::$kind>()),+),*]
    };
}

static RULES: LazyLock<HashMap<&Resource, &dyn Rules>> = LazyLock::new(|| {
    HashMap::from(kinds! {
        apps::v1: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
        coordination::v1: Lease;
        core::v1: ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume
            PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount;
        discovery::v1: EndpointSlice;
        events::v1: Event;
    })
});

/// The rules of a built-in resource.
pub fn rules_for(resource: &Resource) -> Option<&'static dyn Rules> {
    RULES.get(resource).copied()
}
