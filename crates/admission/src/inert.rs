//! Kinds that are validated and stored, but that nothing acts on yet. Whoever writes one is told.

use keelson_api::Resource;

const INERT: &[(&str, &[&str])] = &[
    ("allocate devices", &["ResourceClaim", "ResourceClaimTemplate"]),
    ("take Service addresses from it", &["ServiceCIDR"]),
];

pub fn inert_warning(resource: &Resource) -> Option<String> {
    let (missing, _) = INERT.iter().find(|(_, kinds)| kinds.contains(&resource.kind.as_str()))?;
    Some(format!("Keelson stores this {} but does not yet {missing}", resource.kind))
}
