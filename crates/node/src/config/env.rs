//! A container's variables, and `$(NAME)` in its settings.

use std::collections::BTreeMap;
use std::{net::IpAddr, sync::Arc};

use keelson_api::Str;
use keelson_api::core::v1::{Container, EnvFromSource, EnvVarSource, Pod, Service};
use keelson_api::pod::ResourceList;
use keelson_volumes::{Reference, Sources, downward};

/// More than the kernel lets one argument or variable hold. Variables that repeat each other would grow without end.
const LONGEST_VALUE: usize = 128 * 1024;

pub type Variables = BTreeMap<String, String>;

/// What variables may draw on, besides the pod.
pub struct Surroundings<'a> {
    pub sources: &'a Sources,
    /// Those of the pod's namespace, after the cluster's own `kubernetes`.
    pub services: &'a [Arc<Service>],
    pub pod_addresses: &'a [IpAddr],
    pub host_addresses: &'a [IpAddr],
    pub allocatable: &'a ResourceList,
}

fn whole_object(from: &EnvFromSource) -> Option<(Reference, bool)> {
    let map = from
        .config_map_ref
        .as_ref()
        .map(|it| (Reference::ConfigMap(it.local_object_reference.name.clone()), it.optional));
    let secret =
        from.secret_ref.as_ref().map(|it| (Reference::Secret(it.local_object_reference.name.clone()), it.optional));
    map.or(secret).map(|(reference, optional)| (reference, optional == Some(true)))
}

fn one_key(from: &EnvVarSource) -> Option<(Reference, &Str, bool)> {
    if let Some(map) = &from.config_map_key_ref {
        return Some((
            Reference::ConfigMap(map.local_object_reference.name.clone()),
            &map.key,
            map.optional == Some(true),
        ));
    }
    let secret = from.secret_key_ref.as_ref()?;
    Some((Reference::Secret(secret.local_object_reference.name.clone()), &secret.key, secret.optional == Some(true)))
}

pub fn references(container: &Container) -> Vec<Reference> {
    let whole = container.env_from.iter().filter_map(whole_object).map(|(reference, _)| reference);
    let keys = container.env.iter().filter_map(|variable| one_key(variable.value_from.as_ref()?));
    whole.chain(keys.map(|(reference, ..)| reference)).collect()
}

pub fn variables(pod: &Pod, container: &Container, around: &Surroundings) -> Result<Variables, String> {
    let mut variables = Variables::new();
    for service in around.services {
        if pod.spec.enable_service_links != Some(false) || service.metadata.key() == api_service() {
            add_service(&mut variables, service);
        }
    }
    for from in &container.env_from {
        let Some((reference, optional)) = whole_object(from) else { continue };
        for (key, value) in around.sources.text(&reference, optional).map_err(|error| error.to_string())? {
            variables.insert(format!("{}{key}", from.prefix), String::from_utf8_lossy(value).into());
        }
    }
    for variable in &container.env {
        let value = match &variable.value_from {
            Some(from) => look_up(pod, container, from, around)?,
            None => Some(expand(&variable.value, &variables)?),
        };
        variables.extend(value.map(|value| (variable.name.to_string(), value)));
    }
    Ok(variables)
}

pub fn api_service() -> keelson_api::ObjectKey {
    keelson_api::ObjectKey::new("default", "kubernetes")
}

fn look_up(
    pod: &Pod,
    container: &Container,
    from: &EnvVarSource,
    around: &Surroundings,
) -> Result<Option<String>, String> {
    if let Some((reference, key, optional)) = one_key(from) {
        return match around.sources.text(&reference, optional).map_err(|error| error.to_string())?.get(key.as_str()) {
            None if !optional => Err(format!("{reference} has no key {key:?}")),
            value => Ok(value.map(|value| String::from_utf8_lossy(value).into())),
        };
    }
    let listed =
        |addresses: &[IpAddr], most| addresses.iter().take(most).map(IpAddr::to_string).collect::<Vec<_>>().join(",");
    let value = match (from.field_ref.as_ref().map(|field| field.field_path.as_str()), &from.resource_field_ref) {
        (Some("status.podIP"), _) => Ok(listed(around.pod_addresses, 1)),
        (Some("status.podIPs"), _) => Ok(listed(around.pod_addresses, 2)),
        (Some("status.hostIP"), _) => Ok(listed(around.host_addresses, 1)),
        (Some("status.hostIPs"), _) => Ok(listed(around.host_addresses, 2)),
        (Some(path), _) => downward::field(pod, path),
        (None, Some(resource)) => downward::resource(pod, &container.name, resource, around.allocatable),
        (None, None) => return Ok(None),
    };
    value.map(Some).map_err(|error| error.to_string())
}

fn add_service(variables: &mut Variables, service: &Service) {
    let (Ok(address), Some(first)) = (service.spec.cluster_ip.parse::<IpAddr>(), service.spec.ports.first()) else {
        return;
    };
    let shout = |name: &str| name.to_ascii_uppercase().replace('-', "_");
    let prefix = shout(&service.metadata.name);
    let mut set = |name: &str, value: String| variables.insert(format!("{prefix}_{name}"), value);
    set("SERVICE_HOST", address.to_string());
    set("SERVICE_PORT", first.port.to_string());
    let host = if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
    for (index, port) in service.spec.ports.iter().enumerate() {
        let protocol = port.protocol.to_ascii_lowercase();
        let (link, url) =
            (format!("PORT_{}_{}", port.port, port.protocol), format!("{protocol}://{host}:{}", port.port));
        if index == 0 {
            set("PORT", url.clone());
        }
        if !port.name.is_empty() {
            set(&format!("SERVICE_PORT_{}", shout(&port.name)), port.port.to_string());
        }
        set(&link, url);
        set(&format!("{link}_PROTO"), protocol.into());
        set(&format!("{link}_PORT"), port.port.to_string());
        set(&format!("{link}_ADDR"), address.to_string());
    }
}

/// Replaces each `$(NAME)` that is known. `$$` is one dollar sign, and all else stays as it is.
pub fn expand(text: &str, variables: &Variables) -> Result<String, String> {
    substitute(text, variables, false)
}

/// The same, for a path that must not be left with a gap.
pub fn expand_fully(text: &str, variables: &Variables) -> Result<String, String> {
    substitute(text, variables, true)
}

fn substitute(text: &str, variables: &Variables, all_needed: bool) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    let mut may_close = true;
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let opened = after.strip_prefix('(').filter(|_| may_close);
        if let Some((name, after)) = opened.and_then(|inside| inside.split_once(')')) {
            match variables.get(name) {
                value if all_needed && value.is_none_or(String::is_empty) => {
                    return Err(format!("{text:?} needs a value for the variable {name}"));
                }
                Some(value) => expanded += value,
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = after;
        } else {
            may_close &= opened.is_none();
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
        if expanded.len() > LONGEST_VALUE {
            return Err(format!("a value grows past {} KiB as its variables are expanded", LONGEST_VALUE / 1024));
        }
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn resolve(spec: &str) -> Result<Variables, String> {
        let pod: Pod = parse(&format!("{{metadata: {{name: web, namespace: ns}}, spec: {spec}}}")).unwrap();
        let service = |metadata: &str| {
            let spec = "{clusterIP: 10.43.0.9, ports: [{name: a-b, port: 80, protocol: TCP}]}";
            Arc::new(parse::<Service>(&format!("{{metadata: {metadata}, spec: {spec}}}")).unwrap())
        };
        let around = Surroundings {
            sources: &Sources::of(vec![parse("{metadata: {name: map}, data: {K: '$(V)'}}").unwrap()], vec![]),
            services: &[service("{name: kubernetes, namespace: default}"), service("{name: my-db, namespace: ns}")],
            pod_addresses: &[[10, 42, 0, 2].into()],
            host_addresses: &[[192, 0, 2, 1].into()],
            allocatable: &ResourceList::new(),
        };
        variables(&pod, &pod.spec.containers[0], &around)
    }

    #[test]
    fn variables_come_from_every_source_in_order() {
        let found = resolve(
            "{containers: [{envFrom: [{prefix: P_, configMapRef: {name: map}}, {secretRef: {name: x, optional: true}}],
              env: [{name: V, valueFrom: {fieldRef: {fieldPath: status.podIP}}},
                    {name: ALL, value: '$(V) $(P_K) $(MY_DB_SERVICE_PORT_A_B) $(LATE) $$(V) a$$b $x $(V'},
                    {name: LATE, valueFrom: {configMapKeyRef: {name: map, key: none, optional: true}}}]}]}",
        )
        .unwrap();
        assert_eq!(found["ALL"], "10.42.0.2 $(V) 80 $(LATE) $(V) a$b $x $(V");
        assert_eq!(found["MY_DB_PORT_80_TCP"], "tcp://10.43.0.9:80");
        assert!(!found.contains_key("LATE"));

        let unlinked = resolve("{enableServiceLinks: false, containers: [{}]}").unwrap();
        assert!(unlinked.contains_key("KUBERNETES_SERVICE_HOST") && !unlinked.contains_key("MY_DB_PORT"));
        let missing = resolve("{containers: [{envFrom: [{secretRef: {name: x}}]}]}");
        assert_eq!(missing.unwrap_err(), "secret \"x\" not found");
    }

    #[test]
    fn doubling_variables_are_refused() {
        let doubling = "{name: A, value: '$(A)$(A)'},".repeat(60);
        assert!(resolve(&format!("{{containers: [{{env: [{doubling}]}}]}}")).unwrap_err().contains("128 KiB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn escaping_protects_any_text(text in "[$()Aé]{0,12}") {
            let known = Variables::from([("A".into(), "value".into())]);
            prop_assert!(expand(&text, &known).is_ok());
            prop_assert_eq!(expand(&text.replace('$', "$$"), &known).unwrap(), text);
        }
    }
}
