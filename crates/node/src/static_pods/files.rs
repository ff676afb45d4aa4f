//! Reads a static pod from its manifest.

use keelson_api::core::v1::{Pod, Toleration};
use keelson_api::gates::FeatureGates;
use keelson_api::user::User;
use keelson_api::{Kind, Served, Str, Time, format_str, json, yaml};
use ring::digest::{SHA256, digest};

use super::HASH;

/// `None` for a file that has no document. The pod's UID follows from its content, so a changed pod is another one.
pub fn parse(text: &[u8], node: &str, gates: &FeatureGates) -> Result<Option<Pod>, String> {
    let documents = yaml::documents(text).map_err(|why| why.to_string())?;
    let document = match &documents[..] {
        [] => return Ok(None),
        [only] => only,
        _ => return Err("it must hold one pod".into()),
    };
    let (mut pod, rules) = (Pod::default(), keelson_kinds::rules_for(Pod::resource()).ok_or("pods have no rules")?);
    let remarks = json::read(&mut pod, document.as_bytes()).map_err(|why| why.to_string())?;
    if pod.type_meta != Pod::own_type_meta() {
        return Err("it must be a Pod of v1".into());
    } else if !remarks.is_empty() {
        return Err(remarks.join(", "));
    }
    let (meta, spec) = (&mut pod.metadata, &mut pod.spec);
    (meta.name, meta.resource_version, spec.node_name) =
        (format_str!("{}-{node}", meta.name), Str::default(), node.into());
    if meta.namespace.is_empty() {
        meta.namespace = "default".into();
    }
    // Its mirror cannot be evicted in its place.
    spec.tolerations.push(Toleration {
        operator: "Exists".into(),
        effect: "NoExecute".into(),
        ..Toleration::default()
    });
    let hash = digest(&SHA256, &json::to_vec(&pod));
    pod.metadata.uid = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    pod.metadata.annotations.insert(HASH, pod.metadata.uid.clone());
    pod.metadata.annotations.insert("kubernetes.io/config.source", "file");

    let context = keelson_kinds::Context {
        gates,
        user: &User::node(node),
        now: Time::now(),
        is_dual_stack: false,
        subresource: "",
    };
    rules.set_defaults(&mut pod);
    rules.prepare(&mut pod, None, &context);
    let mut faults: Vec<String> =
        rules.validate(&pod, None, &context).iter().map(|own| format!("{}: {}", own.field, own.message)).collect();
    let spec = &pod.spec;
    if !spec.service_account_name.is_empty()
        || spec.secrets().chain(spec.config_maps()).next().is_some()
        || pod.claims().next().is_some()
    {
        faults.push("a static pod may not use service accounts, Secrets, ConfigMaps or claims".into());
    }
    if faults.is_empty() { Ok(Some(pod)) } else { Err(faults.join("; ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec: {containers: [{name: a, image: a}]}\n";

    fn read(text: &str) -> Result<Option<Pod>, String> {
        parse(text.as_bytes(), "one", &FeatureGates::default())
    }

    #[test]
    fn only_the_content_decides_which_pod_it_is() {
        let uid = |text: &str| read(text).unwrap().unwrap().metadata.uid;
        assert_eq!(uid(WEB), uid(&format!("\u{feff}# The site.\n---\n{WEB}---\n").replace('\n', "\r\n")));
        assert_ne!(uid(WEB), uid(&WEB.replace("image: a", "image: b")));
        assert_eq!(read(WEB).unwrap().unwrap().metadata.key().to_string(), "default/web-one");
        assert_eq!(read("# Nothing.\n"), Ok(None));
    }

    #[test]
    fn a_fault_is_named() {
        for (from, to, words) in [
            ("Pod", "Service", "must be a Pod"),
            ("image", "imag", "imag"),
            ("name: a", "name: A", "containers[0].name"),
            ("{containers", "{serviceAccountName: a, containers", "may not use"),
        ] {
            assert!(read(&WEB.replace(from, to)).unwrap_err().contains(words), "{to}");
        }
    }
}
