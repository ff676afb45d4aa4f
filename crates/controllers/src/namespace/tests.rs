use keelson_api::core::v1::{ConfigMap, Namespace};
use keelson_api::{ApiError, Served, Shared};

use super::plan::{self, Census};
use crate::testing::{DELETING, describe, now, object};

#[track_caller]
fn check(status: &str, contents: &[&str], discovery_fails: bool, expected: &str) {
    let rest = format!("spec: {{finalizers: [kubernetes, other]}}, status: {{{status}}}");
    let namespace = object::<Namespace>("ns", DELETING, &rest);
    let objects: Vec<Shared> =
        contents.iter().map(|metadata| object::<ConfigMap>("map", metadata, "") as Shared).collect();
    let census = Census {
        contents: if objects.is_empty() { Vec::new() } else { vec![(ConfigMap::resource().clone(), objects)] },
        discovery_failure: discovery_fails.then(|| ApiError::unavailable("down")),
        content_failure: None,
    };
    let sweep = plan::sweep(&namespace, &census);
    let plan = if sweep.is_empty() { plan::conclude(&namespace, &census, now()) } else { sweep };
    let text = describe(&plan, |written| {
        let Namespace { spec, status, .. } = written.downcast_ref().unwrap();
        let troubles = status.conditions.iter().filter(|held| held.status == "True");
        troubles.fold(spec.finalizers.join("+"), |text, held| format!("{text} | {}", held.message))
    });
    assert_eq!(text, expected);
}

#[test]
fn contents_go_before_the_namespace() {
    check("", &["", DELETING], false, "confirm ns; delete map Background");
    check("", &[], false, "finalize ns other");
}

#[test]
fn what_holds_a_namespace_is_reported_and_later_withdrawn() {
    check(
        "",
        &[&format!("{DELETING}, finalizers: [a.io/b]")],
        false,
        "status ns kubernetes+other | Objects remain: configmaps (1) | Finalizers hold objects: a.io/b (1); again at 10300",
    );
    check("", &[], true, "status ns kubernetes+other | Cannot find every resource: down; again at 10300");
    let troubled = "conditions: [{type: NamespaceContentRemaining, status: 'True'}]";
    check(troubled, &[], false, "status ns kubernetes+other; again at 10000");
}
