//! Validation of a pod's main, init and ephemeral containers.

use keelson_api::core::v1::*;

use super::volumes::Volumes;
use super::{PULL_POLICIES, as_container, env, security};
use crate::prelude::*;

/// The pod around a container.
struct Surroundings<'a> {
    spec: &'a PodSpec,
    volumes: &'a Volumes<'a>,
    claims: &'a Seen<&'a Str>,
}

pub fn validate<'a>(at: At<'_>, spec: &'a PodSpec, volumes: &'a Volumes<'a>, claims: &'a Seen<&'a Str>) {
    let pod = Surroundings { spec, volumes, claims };
    let mut names = Seen::new();
    at.not_empty("containers", &spec.containers);
    for (at, container) in at.each("containers", &spec.containers) {
        common(at, container, &pod);
        at.unique("name", &container.name, &mut names);
        hooks_and_probes(at, container, spec);
    }
    host_ports(at.field("containers"), &spec.containers);
    for (item, container) in at.each("initContainers", &spec.init_containers) {
        common(item, container, &pod);
        item.unique("name", &container.name, &mut names);
        host_ports(at.field("initContainers"), std::slice::from_ref(container));
        if container.is_sidecar() {
            hooks_and_probes(item, container, spec);
        } else {
            forbid_supervision(item, container, "only an init container with restartPolicy Always may have this");
            if container.resize_policy.iter().any(|policy| policy.restart_policy == "RestartContainer") {
                item.invalid("resizePolicy", &container.resize_policy, "only a sidecar can restart for a resize");
            }
        }
    }
    let mut ephemeral_names = Seen::new();
    for (at, ephemeral) in at.each("ephemeralContainers", &spec.ephemeral_containers) {
        let (name, target) = (&ephemeral.ephemeral_container_common.name, &ephemeral.target_container_name);
        if names.contains(name) || !ephemeral_names.insert(name) {
            at.duplicate("name", name);
        }
        if !target.is_empty() && !names.contains(target) {
            at.not_found("targetContainerName", target);
        }
        ephemeral_container(at, &as_container(ephemeral), &pod);
    }
}

fn ephemeral_container(at: At<'_>, container: &Container, pod: &Surroundings<'_>) {
    const WHY: &str = "an ephemeral container may not have this";
    common(at, container, pod);
    forbid_supervision(at, container, WHY);
    for (field, set) in [
        ("ports", !container.ports.is_empty()),
        ("resources", container.resources != ResourceRequirements::default()),
        ("resizePolicy", !container.resize_policy.is_empty()),
        ("restartPolicy", container.restart_policy.is_some()),
    ] {
        if set {
            at.forbidden(field, WHY);
        }
    }
    for (at, mount) in at.each("volumeMounts", &container.volume_mounts) {
        for (field, path) in [("subPath", &mount.sub_path), ("subPathExpr", &mount.sub_path_expr)] {
            if !path.is_empty() {
                at.forbidden(field, WHY);
            }
        }
    }
}

fn probes(container: &Container) -> impl Iterator<Item = (&'static str, &Probe)> {
    let all = [
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
        ("startupProbe", &container.startup_probe),
    ];
    all.into_iter().filter_map(|(field, probe)| Some((field, probe.as_deref()?)))
}

fn forbid_supervision(at: At<'_>, container: &Container, why: &str) {
    at.check_some("lifecycle", &container.lifecycle, |at, _| at.forbidden("", why));
    probes(container).for_each(|(field, _)| at.forbidden(field, why));
}

fn common(at: At<'_>, container: &Container, pod: &Surroundings<'_>) {
    at.mandatory("name", &container.name, names::dns_label);
    at.present("image", &container.image);
    at.choice("imagePullPolicy", &container.image_pull_policy, PULL_POLICIES);
    at.choice("terminationMessagePolicy", &container.termination_message_policy, &["FallbackToLogsOnError", "File"]);
    let mut port_names = Seen::new();
    for (at, port) in at.each("ports", &container.ports) {
        if !port.name.is_empty() && at.syntax("name", &port.name, syntax::port_name) {
            at.unique("name", &port.name, &mut port_names);
        }
        if port.container_port == 0 {
            at.missing("containerPort")
        } else {
            at.port("containerPort", port.container_port)
        }
        at.port("hostPort", Some(port.host_port).filter(|port| *port != 0));
        at.choice("protocol", &port.protocol, PROTOCOLS);
    }
    at.check_each("env", &container.env, env::variable);
    env::sources(at.field("envFrom"), &container.env_from);
    mounts(at.field("volumeMounts"), container, pod.volumes);
    devices(at.field("volumeDevices"), container, pod.volumes);
    resources::requirements(at.field("resources"), &container.resources, resources::container_name, pod.claims);
    resize_policies(at.field("resizePolicy"), &container.resize_policy, &pod.spec.restart_policy);
    at.check_some("securityContext", &container.security_context, |at, own| security::container(at, own, pod.spec));
}

fn resize_policies(at: At<'_>, policies: &[ContainerResizePolicy], restart_policy: &str) {
    let mut resources = Seen::new();
    for (item, policy) in at.each("", policies) {
        item.unique("", &policy.resource_name, &mut resources);
        at.choice("", &policy.resource_name, &["cpu", "memory"]);
        at.choice("", &policy.restart_policy, &["NotRequired", "RestartContainer"]);
        if restart_policy == "Never" && policy.restart_policy != "NotRequired" {
            at.invalid("", &policy.restart_policy, "must be NotRequired in a pod that never restarts");
        }
    }
}

fn host_ports(at: At<'_>, containers: &[Container]) {
    let mut taken = Seen::new();
    for (at, container) in at.each("", containers) {
        for (at, port) in at.each("ports", &container.ports).filter(|(_, port)| port.host_port != 0) {
            if !taken.insert((&port.protocol, &port.host_ip, port.host_port)) {
                at.duplicate("hostPort", format!("{}/{}/{}", port.protocol, port.host_ip, port.host_port));
            }
        }
    }
}

fn mounts(list: At<'_>, container: &Container, volumes: &Volumes<'_>) {
    let privileged = container.security_context.as_ref().is_some_and(|own| own.privileged == Some(true));
    let device_names: Seen<&Str> = container.volume_devices.iter().map(|device| &device.name).collect();
    let device_paths: Seen<&Str> = container.volume_devices.iter().map(|device| &device.device_path).collect();
    let mut paths = Seen::new();
    for (at, mount) in list.each("", &container.volume_mounts) {
        at.present("name", &mount.name);
        if !volumes.all.contains(&mount.name) {
            at.not_found("name", &mount.name);
        }
        if device_names.contains(&mount.name) {
            at.invalid("name", &mount.name, "is in volumeDevices too");
        }
        at.present("mountPath", &mount.mount_path);
        if !paths.insert(&mount.mount_path) || device_paths.contains(&mount.mount_path) {
            at.invalid("mountPath", &mount.mount_path, "must be unique");
        }
        list.syntax("subPath", &mount.sub_path, syntax::descending_path);
        list.syntax("subPathExpr", &mount.sub_path_expr, syntax::descending_path);
        if !mount.sub_path.is_empty() && !mount.sub_path_expr.is_empty() {
            at.invalid("subPathExpr", &mount.sub_path_expr, "may not be set along with subPath");
        }
        let propagation = mount.mount_propagation.as_deref().unwrap_or("None");
        list.one_of("mountPropagation", propagation, &["Bidirectional", "HostToContainer", "None"]);
        if propagation == "Bidirectional" && !privileged {
            list.forbidden("mountPropagation", "only a privileged container may use Bidirectional");
        }
        list.one_of("recursiveReadOnly", &mount.recursive_read_only, &["Disabled", "Enabled", "IfPossible"]);
        let recursive = matches!(mount.recursive_read_only.as_deref(), Some("Enabled" | "IfPossible"));
        if recursive && (!mount.read_only || propagation != "None") {
            list.forbidden("recursiveReadOnly", "needs readOnly: true and no mountPropagation");
        }
    }
}

fn devices(at: At<'_>, container: &Container, volumes: &Volumes<'_>) {
    if container.volume_devices.is_empty() {
        return;
    }
    let mut names: Seen<&Str> = container.volume_mounts.iter().map(|mount| &mount.name).collect();
    let mut paths: Seen<&Str> = container.volume_mounts.iter().map(|mount| &mount.mount_path).collect();
    for (at, VolumeDevice { name, device_path }) in at.each("", &container.volume_devices) {
        at.present("name", name);
        if !volumes.all.contains(name) {
            at.not_found("name", name);
        } else if !volumes.claimed.contains(name) {
            at.invalid("name", name, "only a persistentVolumeClaim or ephemeral volume can be a device");
        }
        at.mandatory("devicePath", device_path, syntax::no_backsteps);
        for (field, value, seen) in [("name", name, &mut names), ("devicePath", device_path, &mut paths)] {
            if !seen.insert(value) {
                at.invalid(field, value, "must be unique among the container's devices and mounts");
            }
        }
    }
}

fn hooks_and_probes(at: At<'_>, container: &Container, spec: &PodSpec) {
    if let Some((at, lifecycle)) = at.some("lifecycle", &container.lifecycle) {
        let grace = spec.termination_grace_period_seconds.unwrap_or(i64::MAX);
        at.check_some("postStart", &lifecycle.post_start, |at, own| hook(at, own, grace));
        at.check_some("preStop", &lifecycle.pre_stop, |at, own| hook(at, own, grace));
    }
    for (field, probe) in probes(container) {
        let (at, handler) = (at.field(field), &probe.probe_handler);
        at.union()
            .member("exec", &handler.exec, exec)
            .member("httpGet", &handler.http_get, http_get)
            .member("tcpSocket", &handler.tcp_socket, tcp_socket)
            .member("grpc", &handler.grpc, |at, own| at.port("port", own.port))
            .needs_one("a handler type");
        at.non_negative("initialDelaySeconds", probe.initial_delay_seconds);
        at.non_negative("timeoutSeconds", probe.timeout_seconds);
        at.non_negative("periodSeconds", probe.period_seconds);
        at.non_negative("successThreshold", probe.success_threshold);
        at.non_negative("failureThreshold", probe.failure_threshold);
        at.at_least("terminationGracePeriodSeconds", probe.termination_grace_period_seconds, 1);
        match (field, probe.termination_grace_period_seconds) {
            ("readinessProbe", Some(seconds)) => {
                at.invalid("terminationGracePeriodSeconds", seconds, "a readiness probe never stops its container");
            }
            ("readinessProbe", None) => {}
            _ if probe.success_threshold != 1 => at.invalid("successThreshold", probe.success_threshold, "must be 1"),
            _ => {}
        }
    }
}

fn hook(at: At<'_>, handler: &LifecycleHandler, grace: i64) {
    at.union()
        .member("exec", &handler.exec, exec)
        .member("httpGet", &handler.http_get, http_get)
        .member("tcpSocket", &handler.tcp_socket, tcp_socket)
        .member("sleep", &handler.sleep, |at, own| at.within("", own.seconds, 0..=grace))
        .needs_one("a handler type");
}

fn exec(at: At<'_>, action: &ExecAction) {
    at.not_empty("command", &action.command);
}

fn http_get(at: At<'_>, action: &HTTPGetAction) {
    at.present("path", &action.path);
    port_or_name(at.field("port"), &action.port);
    at.one_of("scheme", &action.scheme, &["HTTP", "HTTPS"]);
    for header in &action.http_headers {
        at.syntax("httpHeaders", &header.name, syntax::header_name);
    }
}

fn tcp_socket(at: At<'_>, action: &TCPSocketAction) {
    port_or_name(at.field("port"), &action.port);
}

pub fn port_or_name(at: At<'_>, port: &IntOrString) {
    match port {
        IntOrString::Int(number) => at.port("", *number),
        IntOrString::Str(name) => _ = at.syntax("", name, syntax::port_name),
    }
}
