//! The ConfigMaps and Secrets that a pod cannot start without.

use std::collections::{BTreeMap, BTreeSet};

use keelson_api::core::v1::{ConfigMap, KeyToPath, Pod, PodSpec, Secret};
use keelson_api::{Served, Str};

use crate::explanation::some_of;
use crate::view::Lookup;
use crate::{Explanation, State, View};

/// The keys that are needed of each, by its name.
#[derive(Default)]
struct Needs<'a>(BTreeMap<&'a Str, BTreeSet<&'a Str>>);

impl<'a> Needs<'a> {
    fn add(&mut self, name: &'a Str, optional: Option<bool>, keys: impl IntoIterator<Item = &'a Str>) {
        if optional != Some(true) {
            self.0.entry(name).or_default().extend(keys);
        }
    }

    fn check<T: Served>(&self, view: &View<'_>, why: &mut Explanation, keys_of: fn(&T) -> Vec<&Str>) {
        let (kind, namespace) = (T::KIND, why.namespace.clone());
        for (name, needed) in &self.0 {
            match view.get::<T>(&namespace, name) {
                Lookup::Missing => {
                    let remedy = format!(
                        "create the {kind} {name} in the namespace {namespace}, or correct its name in the pod"
                    );
                    why.because(Explanation::missing(kind, &namespace, name, remedy));
                }
                Lookup::Found(source) => {
                    let held = keys_of(&source);
                    let lacking = Vec::from_iter(needed.iter().filter(|key| !held.contains(key)));
                    if !lacking.is_empty() {
                        let mut cause = Explanation::of(
                            &*source,
                            State::Failing.saying(format_args!("has no key {}", some_of(&lacking))),
                        );
                        cause.detail(if held.is_empty() {
                            String::new()
                        } else {
                            format!("It has: {}", some_of(&held))
                        });
                        cause.remedy("add the key, or correct its name in the pod");
                        why.because(cause);
                    }
                }
                Lookup::Hidden => {}
            }
        }
    }
}

fn keys(items: &[KeyToPath]) -> impl Iterator<Item = &Str> {
    items.iter().map(|item| &item.key)
}

/// Of ConfigMaps, and of Secrets.
fn needs(spec: &PodSpec) -> [Needs<'_>; 2] {
    let [mut maps, mut secrets] = <[Needs; 2]>::default();
    for source in spec.volumes.iter().map(|volume| &volume.volume_source) {
        source
            .config_map
            .iter()
            .for_each(|own| maps.add(&own.local_object_reference.name, own.optional, keys(&own.items)));
        source.secret.iter().for_each(|own| secrets.add(&own.secret_name, own.optional, keys(&own.items)));
    }
    for part in spec.projections() {
        part.config_map
            .iter()
            .for_each(|own| maps.add(&own.local_object_reference.name, own.optional, keys(&own.items)));
        part.secret
            .iter()
            .for_each(|own| secrets.add(&own.local_object_reference.name, own.optional, keys(&own.items)));
    }
    for from in spec.all_containers().flat_map(|own| &own.env).flat_map(|variable| &variable.value_from) {
        from.config_map_key_ref
            .iter()
            .for_each(|own| maps.add(&own.local_object_reference.name, own.optional, [&own.key]));
        from.secret_key_ref
            .iter()
            .for_each(|own| secrets.add(&own.local_object_reference.name, own.optional, [&own.key]));
    }
    for from in spec.all_containers().flat_map(|own| &own.env_from) {
        from.config_map_ref.iter().for_each(|own| maps.add(&own.local_object_reference.name, own.optional, []));
        from.secret_ref.iter().for_each(|own| secrets.add(&own.local_object_reference.name, own.optional, []));
    }
    [maps, secrets]
}

pub(super) fn explain(view: &View<'_>, pod: &Pod, why: &mut Explanation) {
    let [maps, secrets] = needs(&pod.spec);
    maps.check::<ConfigMap>(view, why, |own| own.data.keys().chain(own.binary_data.keys()).collect());
    secrets.check::<Secret>(view, why, |own| own.data.keys().collect());
}
