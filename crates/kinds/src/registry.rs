//! Which kinds have rules.

use std::collections::HashMap;
use std::sync::LazyLock;

use keelson_api::{Resource, Served};
use keelson_api::{authentication::v1::TokenRequest, autoscaling::v1::Scale, core::v1::Binding, policy::v1::Eviction};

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
        admissionregistration::v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy
            ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration;
        apiextensions::v1: CustomResourceDefinition;
        apiregistration::v1: APIService;
        apps::v1: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
        authentication::v1: SelfSubjectReview TokenReview;
        authorization::v1: LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview;
        autoscaling::v1: HorizontalPodAutoscaler;
        autoscaling::v2: HorizontalPodAutoscaler;
        batch::v1: CronJob Job;
        certificates::v1: CertificateSigningRequest;
        coordination::v1: Lease;
        core::v1: Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume
            PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount;
        discovery::v1: EndpointSlice;
        events::v1: Event;
        flowcontrol::v1: FlowSchema PriorityLevelConfiguration;
        networking::v1: IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
        node::v1: RuntimeClass;
        policy::v1: PodDisruptionBudget;
        policy::v1beta1: PodSecurityPolicy;
        rbac::v1: ClusterRole ClusterRoleBinding Role RoleBinding;
        resource::v1: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
        scheduling::v1: PriorityClass;
        storage::v1: CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass;
    })
});

/// The rules of a built-in resource.
pub fn rules_for(resource: &Resource) -> Option<&'static dyn Rules> {
    RULES.get(resource).copied()
}

static BODY_RULES: LazyLock<[(&str, &dyn Rules); 4]> = LazyLock::new(|| {
    [
        ("Binding", Adapter::<Binding>::leak(true)),
        ("Eviction", Adapter::<Eviction>::leak(true)),
        ("Scale", Adapter::<Scale>::leak(true)),
        ("TokenRequest", Adapter::<TokenRequest>::leak(true)),
    ]
});

/// The rules of a kind that is only sent to a subresource. Its metadata is the parent's, and is not checked.
pub fn rules_for_body(kind: &str) -> Option<&'static dyn Rules> {
    BODY_RULES.iter().find(|(known, _)| *known == kind).map(|(_, rules)| *rules)
}
