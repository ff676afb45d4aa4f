//! One container of a pod: its image, its crashes and its probes.

use keelson_api::core::v1::{Container, ContainerStateTerminated, ContainerStatus, Pod, Probe};
use keelson_api::{Str, Time};

use crate::{Explanation, State, View, WantedLog};

/// A container that has been up for less, after a crash, may well be about to crash again.
const SETTLING_SECONDS: i64 = 30;

struct Subject<'a> {
    view: &'a View<'a>,
    pod: &'a Pod,
    spec: &'a Container,
    status: &'a ContainerStatus,
}

pub(super) fn explain(view: &View<'_>, pod: &Pod, status: &ContainerStatus, why: &mut Explanation) {
    let Some(spec) = pod.spec.all_containers().find(|own| own.name == status.name) else { return };
    let (subject, state, last) =
        (Subject { view, pod, spec, status }, &status.state, status.last_state.terminated.as_deref());
    if let Some(waiting) = &state.waiting {
        match (&*waiting.reason, last) {
            ("ContainerCreating" | "PodInitializing", _) => {}
            ("CrashLoopBackOff", Some(ended)) => subject.explain_exit(ended, why),
            (reason, _) if reason.contains("Image") => subject.explain_image(reason, &waiting.message, why),
            // A missing ConfigMap or Secret has been named already.
            ("CreateContainerConfigError", _) if !why.causes.is_empty() => {}
            _ => why.fail(
                format_args!("The container {} cannot be started: {}", spec.name, waiting.message),
                "supply what the message names, or correct the container",
            ),
        }
    } else if let Some(ended) = state.terminated.as_deref().filter(|ended| ended.exit_code != 0) {
        subject.explain_exit(ended, why);
    } else if let Some(running) = &state.running {
        let is_unsettled = view.now < running.started_at.plus_seconds(SETTLING_SECONDS);
        let is_looping = |ended: &&ContainerStateTerminated| {
            is_unsettled
                && running.started_at < ended.finished_at.plus_seconds(600)
                && (status.restart_count > 1 || !status.ready)
        };
        match last.filter(is_looping) {
            Some(ended) => {
                why.summary = "keeps crashing".into();
                subject.explain_exit(ended, why);
            }
            None if !status.ready => subject.explain_unreadiness(running.started_at, why),
            None => {}
        }
    }
}

/// Such as "GET /healthz on port 8080".
fn action(probe: &Probe) -> String {
    let handler = &probe.probe_handler;
    let http = handler.http_get.as_ref().map(|own| format!("GET {} on port {}", own.path, own.port));
    let tcp = || handler.tcp_socket.as_ref().map(|own| format!("a connection to port {}", own.port));
    let grpc = || handler.grpc.as_ref().map(|own| format!("gRPC health on port {}", own.port));
    let exec = || handler.exec.as_ref().map(|own| format!("`{}`", own.command.join(" ")));
    http.or_else(tcp).or_else(grpc).or_else(exec).unwrap_or_default()
}

impl Subject<'_> {
    /// What the probe of this kind last complained of, since then.
    fn complaint(&self, kind: &str, since: Time) -> Option<Str> {
        let (own, prefix) = (format!("{{{}}}", self.spec.name), format!("{kind} probe "));
        let mut events =
            self.view.warnings(&self.pod.metadata).filter(|event| event.involved_object.field_path.ends_with(&own));
        events
            .find(|event| event.last_timestamp >= since && event.message.starts_with(&prefix))
            .map(|event| event.message.trim().into())
    }

    fn explain_unreadiness(&self, since: Time, why: &mut Explanation) {
        let (name, has_started) = (&self.spec.name, self.status.started == Some(true));
        let (kind, probe) =
            if has_started { ("Readiness", &self.spec.readiness_probe) } else { ("Startup", &self.spec.startup_probe) };
        let Some(probe) = probe else { return };
        let field = format!("{}Probe", kind.to_lowercase());
        why.detail(format_args!("The container {name} has not passed its {field}, {}.", action(probe)));
        if let Some(complaint) = self.complaint(kind, since) {
            why.fail(complaint, format_args!("make the program answer that, or correct the {field} of {name}"));
        }
    }

    fn explain_image(&self, reason: &str, message: &str, why: &mut Explanation) {
        let Container { name, image, .. } = self.spec;
        let cause = message.rsplit_once("ErrImagePull: ").map_or(message, |(_, cause)| cause);
        let says = |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
        let remedy = match reason {
            "InvalidImageName" => "correct the image's name",
            "ErrImageNeverPull" => "load it on the node with `keelson image import`, or change imagePullPolicy",
            _ if says(&["not authorized", "unauthorized", "forbidden", "denied", "authentication"]) => {
                "check the image's name, and give the pod imagePullSecrets for its registry"
            }
            _ if says(&["not found", "unknown"]) => "correct the image's name or tag, or push that image",
            _ if says(&["certificate"]) => "give the node the registry's authority, with --private-registry",
            _ if says(&["room that is left", "no space"]) => "free some disk space on the node",
            _ => {
                "check the image's name and that the node reaches its registry, or load it with `keelson image import`"
            }
        };
        why.fail(format_args!("The container {name} cannot get the image {image}: {cause}"), remedy);
    }

    fn explain_exit(&self, ended: &ContainerStateTerminated, why: &mut Explanation) {
        let (name, code, restarts) = (&self.spec.name, ended.exit_code, self.status.restart_count);
        let probes = [("Liveness", &self.spec.liveness_probe), ("Startup", &self.spec.startup_probe)];
        // These are what a program exits with when it is told to stop, or killed.
        let fatal_probe = probes.into_iter().filter(|_| matches!(code, 0 | 137 | 143)).find_map(|(kind, probe)| {
            Some((kind.to_lowercase(), action(probe.as_ref()?), self.complaint(kind, ended.started_at)?))
        });
        let (what, remedy): (String, String) = match (&*ended.reason, fatal_probe) {
            ("OOMKilled", _) => match self.spec.resources.limits.get("memory") {
                Some(limit) => (
                    format!("ran out of memory at its limit of {limit}, and was killed (OOMKilled, exit code {code})"),
                    format!("raise resources.limits.memory of {name} above {limit}, or make it use less"),
                ),
                None => (
                    format!("was killed when its pod or its node ran out of memory (OOMKilled, exit code {code})"),
                    format!("give {name} a memory request that covers what it uses"),
                ),
            },
            ("StartError", _) => (
                format!("cannot be started: {}", ended.message),
                format!("correct the command of {name}, or its image"),
            ),
            (_, Some((kind, action, complaint))) => (
                format!("was stopped because its {kind}Probe, {action}, keeps failing.\n{complaint}"),
                format!("make the program answer that, or correct the {kind}Probe of {name}, or give it more time"),
            ),
            _ if code == 0 => (
                "ends with exit code 0, but its restartPolicy wants it to stay".into(),
                "keep the program in the foreground, or run it as a Job".into(),
            ),
            _ => {
                let (meaning, remedy) = match code {
                    126 => (" (cannot be executed)", "correct its command, or the file's mode"),
                    127 => (" (command not found)", "correct its command, or its image"),
                    137 => (" (killed)", "find what sent it SIGKILL"),
                    139 => (" (segmentation fault)", "mend the program"),
                    _ => ("", "mend what its log complains of"),
                };
                let previous = if self.status.state.running.is_some() { " --previous" } else { "" };
                (
                    format!("ended with exit code {code}{meaning}"),
                    format!("{remedy}; for the whole log: kubectl logs {} -c {name}{previous}", why.target()),
                )
            }
        };
        why.state = State::Failing;
        why.detail(format_args!("The container {name} {what}"));
        if restarts > 0 {
            why.detail(format_args!("It has been restarted {restarts} time{}.", if restarts == 1 { "" } else { "s" }));
        }
        why.remedy(remedy);
        let is_previous = self.status.state.running.is_some();
        why.wanted_log.get_or_insert(WantedLog {
            node: self.pod.spec.node_name.clone(),
            container: name.clone(),
            is_previous,
        });
    }
}
