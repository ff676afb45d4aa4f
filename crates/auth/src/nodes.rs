//! What a node may do: read what its own pods need, and report on itself. The NodeRestriction admission plugin
//! narrows its writes further, by what they contain.

use keelson_api::Cluster;
use keelson_api::core::v1::{PersistentVolume, Pod};
use keelson_api::storage::v1::VolumeAttachment;

use crate::{Access, Subject};

/// Their namespaces and names. Those for a driver's controller are not among them.
fn secrets_for_nodes(volume: &PersistentVolume) -> impl Iterator<Item = (&str, &str)> {
    let (source, claim) = (&volume.spec.persistent_volume_source, volume.spec.claim_ref.as_ref());
    let of_csi = source
        .csi
        .iter()
        .flat_map(|own| [&own.node_stage_secret_ref, &own.node_publish_secret_ref, &own.node_expand_secret_ref]);
    of_csi.chain(source.iscsi.iter().map(|own| &own.secret_ref)).flatten().map(move |secret| {
        let beside_claim = claim.filter(|_| secret.namespace.is_empty()).map(|claim| &claim.namespace);
        (beside_claim.unwrap_or(&secret.namespace).as_str(), secret.name.as_str())
    })
}

pub(crate) fn allows(access: &Access<'_>, cluster: &dyn Cluster) -> bool {
    let (Some(own), Subject::Resource { group, resource, subresource, namespace, name, node }) =
        (access.user.as_node(), &access.subject)
    else {
        return false;
    };
    let needs = |namespace: &str, named: &dyn Fn(&Pod) -> bool| {
        !namespace.is_empty() && cluster.list::<Pod>(namespace).any(|pod| pod.spec.node_name == own && named(&pod))
    };
    let needs_claim = |namespace: &str, claim: &str| needs(namespace, &|pod| pod.claims().any(|own| own == claim));
    let needs_volume = |volume: &PersistentVolume| {
        volume.spec.claim_ref.as_ref().is_some_and(|claim| needs_claim(&claim.namespace, &claim.name))
    };
    let reads = matches!(access.verb, "get" | "list" | "watch");
    let writes = matches!(access.verb, "update" | "patch");
    match (*group, *resource, *subresource, access.verb) {
        ("", "secrets", "", _) if reads => {
            let unlocks = |volume: &PersistentVolume| secrets_for_nodes(volume).any(|own| own == (*namespace, *name));
            needs(namespace, &|pod| pod.spec.secrets().any(|own| own == name))
                || cluster.list::<PersistentVolume>("").any(|volume| unlocks(&volume) && needs_volume(&volume))
        }
        ("", "configmaps", "", _) => reads && needs(namespace, &|pod| pod.spec.config_maps().any(|own| own == name)),
        ("", "serviceaccounts", "", "get") | ("", "serviceaccounts", "token", "create") => {
            needs(namespace, &|pod| pod.spec.service_account_name == name)
        }
        ("", "persistentvolumeclaims", "", _) => reads && needs_claim(namespace, name),
        ("", "persistentvolumeclaims", "status", _) => writes && needs_claim(namespace, name),
        ("", "persistentvolumes", "", "get") => {
            cluster.get::<PersistentVolume>("", name).is_some_and(|volume| needs_volume(&volume))
        }
        ("storage.k8s.io", "volumeattachments", "", "get") => {
            cluster.get::<VolumeAttachment>("", name).is_some_and(|attachment| attachment.spec.node_name == own)
        }
        ("", "pods", "", _) if reads => {
            *node == own || cluster.get::<Pod>(namespace, name).is_some_and(|pod| pod.spec.node_name == own)
        }
        ("", "pods", "", "create" | "delete") | ("", "pods", "eviction", "create") => true,
        ("", "pods", "status", _) => writes,
        ("", "nodes", "", "create") | ("storage.k8s.io", "csinodes", "", "create") => true,
        ("", "nodes", "" | "status", _) => (reads || writes) && *name == own,
        ("storage.k8s.io", "csinodes", "", verb) => (reads || writes || verb == "delete") && *name == own,
        ("coordination.k8s.io", "leases", "", verb) => {
            let is_own = *name == own && (writes || matches!(verb, "get" | "delete"));
            *namespace == "kube-node-lease" && (verb == "create" || is_own)
        }
        ("" | "events.k8s.io", "events", "", verb) => writes || verb == "create",
        ("", "services", "", _)
        | ("storage.k8s.io", "csidrivers", "", _)
        | ("node.k8s.io", "runtimeclasses", "", _) => reads,
        ("certificates.k8s.io", "certificatesigningrequests", "", verb) => reads || verb == "create",
        ("authentication.k8s.io", "tokenreviews", "", "create") => true,
        ("authorization.k8s.io", "subjectaccessreviews" | "localsubjectaccessreviews", "", "create") => true,
        _ => false,
    }
}
