//! Objects from YAML and plans as text, so that tests are data.

use std::sync::Arc;

use keelson_api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use keelson_api::{Object, Served, Time, yaml};

use crate::plan::{Action, Plan, Step};

/// Tests give times as seconds since 1970, and plan at this one.
pub fn now() -> Time {
    Time::from_unix(10_000)
}

pub const DELETING: &str = "deletionTimestamp: '1970-01-01T00:00:01Z'";

/// An object called `name`, with that as its UID too. `metadata` and `rest` are entries of YAML flow mappings.
pub fn object<T: Served>(name: &str, metadata: &str, rest: &str) -> Arc<T> {
    let mut object: T = yaml::parse(&format!("{{metadata: {{{metadata}}}, {rest}}}")).unwrap();
    (object.meta_mut().name, object.meta_mut().uid) = (name.into(), name.into());
    Arc::new(object)
}

/// A name, and then settings such as `node=a`. A setting that is not known is a label and an annotation.
pub fn pod(line: &str) -> Arc<Pod> {
    let mut words = line.split_whitespace();
    let mut pod = Pod::clone(&object(words.next().unwrap(), "", ""));
    for (setting, value) in words.map(|word| word.split_once('=').unwrap_or((word, "1"))) {
        let time = || Time::from_unix(value.parse().unwrap());
        let holds = |type_: &str, last_transition_time| PodCondition {
            type_: type_.into(),
            status: "True".into(),
            last_transition_time,
            ..Default::default()
        };
        let (meta, status) = (&mut pod.metadata, &mut pod.status);
        match setting {
            "node" => pod.spec.node_name = value.into(),
            "phase" => status.phase = value.into(),
            "born" => meta.creation_timestamp = time(),
            "deleting" => meta.deletion_timestamp = Some(time()),
            "finalizer" => meta.finalizers.push(value.into()),
            "cost" => _ = meta.annotations.insert("controller.kubernetes.io/pod-deletion-cost", value),
            "condition" => status.conditions.push(holds(value, Time::default())),
            "ready" => status.conditions.push(holds("Ready", time())),
            "up" => (status.phase, status.conditions) = ("Running".into(), vec![holds("Ready", time())]),
            "restarts" => {
                let restart_count = value.parse().unwrap();
                status.container_statuses.push(ContainerStatus { restart_count, ..Default::default() });
            }
            // An exit code, and after `@` the time.
            "exit" => {
                let (code, at) = value.split_once('@').unwrap_or((value, "1"));
                let (exit_code, finished_at) = (code.parse().unwrap(), Time::from_unix(at.parse().unwrap()));
                let mut ended = ContainerStatus::default();
                ended.state.terminated =
                    Some(Box::new(ContainerStateTerminated { exit_code, finished_at, ..Default::default() }));
                status.container_statuses.push(ended);
                status.phase = if exit_code == 0 { "Succeeded" } else { "Failed" }.into();
            }
            _ => _ = (meta.labels.insert(setting, value), meta.annotations.insert(setting, value)),
        }
    }
    Arc::new(pod)
}

pub fn pods(lines: &[&str]) -> Vec<Arc<Pod>> {
    lines.iter().map(|line| pod(line)).collect()
}

/// Steps are parted by commas and stages by semicolons. `detail` describes an object that is written.
pub fn describe(plan: &Plan, detail: impl Fn(&dyn Object) -> String) -> String {
    let step = |step: &Step| {
        let name = &step.key.name;
        let text = match &step.action {
            Action::Create(object) => format!("create {}", detail(&**object)),
            Action::Update("", object) => format!("update {name} {}", detail(&**object)),
            Action::Update(subresource, object) => format!("{subresource} {name} {}", detail(&**object)),
            Action::Merge(patch) => format!("patch {name} {}", patched(patch)),
            Action::Strategic(_) => format!("patch {name}"),
            Action::Delete(options) => format!("delete {name} {}", options.propagation_policy.as_deref().unwrap_or("")),
            Action::ConfirmAlive(_) | Action::ConfirmPresent(_) | Action::ConfirmAbsent => format!("confirm {name}"),
            Action::Nothing => {
                let note = step.event.as_ref().unwrap();
                format!("{} {name} {}", if note.type_ == "Warning" { "warn" } else { "tell" }, note.reason)
            }
        };
        text.trim_end().to_owned()
    };
    let stages = plan.stages.iter().map(|stage| stage.iter().map(step).collect::<Vec<_>>().join(", "));
    stages.chain(plan.again_at.map(|time| format!("again at {}", time.unix()))).collect::<Vec<_>>().join("; ")
}

fn patched(patch: &serde_json::Value) -> String {
    let metadata = &patch["metadata"];
    let owner = |owner: &serde_json::Value| {
        format!("{}{}", owner["uid"].as_str().unwrap(), if owner["blockOwnerDeletion"] == true { "!" } else { "" })
    };
    match (metadata["ownerReferences"].as_array(), metadata.get("finalizers")) {
        (Some(owners), _) => format!("owners=[{}]", owners.iter().map(owner).collect::<Vec<_>>().join(" ")),
        (_, Some(finalizers)) => format!("finalizers={finalizers}"),
        _ => patch["spec"]["podCIDR"].as_str().unwrap().into(),
    }
}

/// The same without the stages that start with any of these words.
pub fn describe_without(plan: &Plan, omitted: &[&str], detail: impl Fn(&dyn Object) -> String) -> String {
    let text = describe(plan, detail);
    let stages = text.split("; ").filter(|stage| !omitted.iter().any(|word| stage.starts_with(word)));
    stages.collect::<Vec<_>>().join("; ")
}

pub fn outline(plan: &Plan) -> String {
    describe(plan, |_| String::new())
}
