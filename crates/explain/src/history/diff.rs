//! The difference between two states, for people to read.

use std::time::Duration;

use keelson_api::core::v1::Secret;
use keelson_api::{Object, yaml};
use serde_json::Value;
use similar::TextDiff;

use super::{bare, remove};

const MASK: &str = "(hidden)";
const CHANGED_MASK: &str = "(hidden, changed)";
/// After this, the difference is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(100);

/// No value of a Secret is in it, only whether one has changed.
pub fn diff(old: Option<&dyn Object>, new: Option<&dyn Object>) -> String {
    let [mut before, mut after] = [old, new].map(|state| state.map(shown).unwrap_or_default());
    if old.or(new).is_some_and(|own| own.downcast_ref::<Secret>().is_some()) {
        for (key, value) in values(&mut after) {
            *value = if before["data"].get(key).is_some_and(|earlier| earlier != value) { CHANGED_MASK } else { MASK }
                .into();
        }
        values(&mut before).for_each(|(_, value)| *value = MASK.into());
    }
    let [before, after] = [before, after]
        .map(|own| if own.is_null() { String::new() } else { yaml::from_value(&own).unwrap_or_default() });
    TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after).unified_diff().to_string()
}

fn values(secret: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    secret.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
}

fn shown(object: &dyn Object) -> Value {
    let mut whole = bare(object);
    remove(&mut whole, "/metadata", &["uid", "creationTimestamp"]);
    // They repeat the whole object, and so a Secret's values.
    remove(
        &mut whole,
        "/metadata/annotations",
        &[
            "kubectl.kubernetes.io/last-applied-configuration",
            "kapp.k14s.io/original",
            "objectset.rio.cattle.io/applied",
        ],
    );
    whole
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    #[test]
    fn a_secret_shows_which_values_have_changed_and_none_of_them() {
        let secret = |data: &str| {
            let annotations = format!("{{kubectl.kubernetes.io/last-applied-configuration: '{data}'}}");
            yaml::parse::<Secret>(&format!("{{metadata: {{name: s, annotations: {annotations}}}, data: {{{data}}}}}"))
                .unwrap()
        };
        let (old, new) = (secret("kept: YQ==, gone: Yg==, word: Yw=="), secret("kept: YQ==, new: ZA==, word: ZQ=="));
        expect![[r#"
            @@ -1,6 +1,6 @@
             data:
            -  gone: (hidden)
               kept: (hidden)
            -  word: (hidden)
            +  new: (hidden)
            +  word: (hidden, changed)
             metadata:
               name: s
        "#]]
        .assert_eq(&diff(Some(&old), Some(&new)));
        assert!(!diff(None, Some(&new)).contains("==") && !diff(Some(&old), None).contains("=="));
    }
}
