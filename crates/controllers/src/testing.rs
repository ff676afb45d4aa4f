//! Objects from YAML and plans as text, so that tests are data.

use std::sync::Arc;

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

/// Steps are parted by commas and stages by semicolons. `detail` describes an object that is written.
pub fn describe(plan: &Plan, detail: impl Fn(&dyn Object) -> String) -> String {
    let step = |step: &Step| {
        let name = &step.key.name;
        let text = match &step.action {
            Action::Create(object) => format!("create {}", detail(&**object)),
            Action::Update("", object) => format!("update {name} {}", detail(&**object)),
            Action::Update(subresource, object) => format!("{subresource} {name} {}", detail(&**object)),
            Action::Merge(patch) => format!("patch {name} {}", patched(patch)),
            Action::Delete(options) => format!("delete {name} {}", options.propagation_policy.as_deref().unwrap_or("")),
            Action::ConfirmAlive(_) | Action::ConfirmPresent(_) | Action::ConfirmAbsent => format!("confirm {name}"),
            Action::Nothing => format!("warn {name} {}", step.event.as_ref().unwrap().reason),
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

pub fn outline(plan: &Plan) -> String {
    describe(plan, |_| String::new())
}
