//! What a pod may learn about itself, through files or variables.

use keelson_api::core::v1::{Pod, ResourceFieldSelector};
use keelson_api::pod::ResourceList;
use keelson_api::{Map, Quantity, Str};

use crate::{Error, Result};

/// A field of the pod's metadata or spec.
pub fn field(pod: &Pod, path: &str) -> Result<String> {
    let meta = &pod.metadata;
    let subscript = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
    Ok(match (path, subscript("metadata.labels"), subscript("metadata.annotations")) {
        (_, Some(key), _) => meta.labels.text(key).into(),
        (_, _, Some(key)) => meta.annotations.text(key).into(),
        ("metadata.name", ..) => meta.name.to_string(),
        ("metadata.namespace", ..) => meta.namespace.to_string(),
        ("metadata.uid", ..) => meta.uid.to_string(),
        ("metadata.labels", ..) => lines(&meta.labels),
        ("metadata.annotations", ..) => lines(&meta.annotations),
        ("spec.nodeName" | "spec.host", ..) => pod.spec.node_name.to_string(),
        ("spec.serviceAccountName", ..) => pod.spec.service_account_name.to_string(),
        _ => return Err(Error(format!("the downward API has no field {path:?}"))),
    })
}

fn lines(map: &Map<Str>) -> String {
    let lines: Vec<String> = map.iter().map(|(key, value)| format!("{key}=\"{}\"", escaped(value))).collect();
    lines.join("\n")
}

/// Readers undo this with Go's `strconv.Unquote`.
fn escaped(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '\n' => "\\n".into(),
        '\r' => "\\r".into(),
        '\t' => "\\t".into(),
        _ if letter.is_ascii_control() => format!("\\x{:02x}", u32::from(letter)),
        _ if letter.is_control() => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.into(),
    };
    text.chars().map(escape).collect()
}

/// A request or limit in units of the divisor, rounded up. An absent limit is the pod's, or else the node's.
/// `own_container` is the one meant by a selector that names none.
pub fn resource(
    pod: &Pod,
    own_container: &str,
    selector: &ResourceFieldSelector,
    allocatable: &ResourceList,
) -> Result<String> {
    let wanted = if selector.container_name.is_empty() { own_container } else { &selector.container_name };
    let container = pod.spec.all_containers().find(|container| container.name == wanted);
    let resources = &container.ok_or_else(|| Error(format!("the pod has no container {wanted:?}")))?.resources;
    let positive = |list: &ResourceList, name: &str| list.get(name).copied().filter(Quantity::is_positive);
    let amount = match selector.resource.split_once('.') {
        Some(("requests", name)) => positive(&resources.requests, name),
        Some(("limits", name)) => positive(&resources.limits, name)
            .or_else(|| positive(&pod.spec.resources.as_ref()?.limits, name))
            .or_else(|| positive(allocatable, name)),
        _ => return Err(Error(format!("the downward API has no resource {:?}", selector.resource))),
    };
    let divisor = if selector.divisor.is_positive() { selector.divisor.nanos() } else { 1_000_000_000 };
    Ok(amount.unwrap_or_default().nanos().unsigned_abs().div_ceil(divisor.unsigned_abs()).to_string())
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;

    use super::*;

    #[test]
    fn fields_and_resources_read_as_programs_expect() {
        let pod: Pod = parse(
            r#"{metadata: {labels: {b: "2", a: "1"}, annotations: {note: "say \"hi\"\n"}},
                spec: {containers: [{name: app, resources: {requests: {cpu: 250m}, limits: {memory: 64Mi}}}]}}"#,
        )
        .unwrap();
        assert_eq!(field(&pod, "metadata.labels").unwrap(), "a=\"1\"\nb=\"2\"");
        assert_eq!(field(&pod, "metadata.annotations").unwrap(), r#"note="say \"hi\"\n""#);
        assert_eq!(field(&pod, "metadata.labels['b']").unwrap(), "2");
        assert!(field(&pod, "spec.priority").is_err());

        let node = ResourceList::from([("cpu", Quantity::from_millis(4000))]);
        for (selector, expected) in [
            ("{resource: requests.cpu}", "1"),
            ("{resource: requests.cpu, divisor: 1m}", "250"),
            ("{resource: limits.cpu}", "4"),
            ("{resource: limits.memory, divisor: 1Mi}", "64"),
            ("{resource: requests.memory}", "0"),
        ] {
            assert_eq!(resource(&pod, "app", &parse(selector).unwrap(), &node).unwrap(), expected, "{selector}");
        }
    }
}
