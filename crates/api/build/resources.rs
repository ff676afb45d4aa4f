//! Writes the table of built-in resources.

use std::fmt::{Result, Write};

use crate::facts::{Facts, Resource, package_of, rust_path, split};

pub fn write(out: &mut String, facts: &Facts) -> Result {
    let whole = facts.resources.iter().filter(|resource| !resource.name.contains('/'));
    let (retired, current): (Vec<&Resource>, _) = whole.partition(|resource| resource.retired);
    write_table(out, facts, &current, "BUILT_INS", "Every resource that Kubernetes serves by default.")?;
    write_table(out, facts, &retired, "RETIRED", "Resources of earlier releases, which are served on request.")?;
    writeln!(out, "/// The Kubernetes release whose API this is.")?;
    writeln!(out, "pub const KUBERNETES_VERSION: &str = {:?};", facts.version)
}

fn write_table(out: &mut String, facts: &Facts, resources: &[&Resource], table: &str, about: &str) -> Result {
    let mut rows = String::new();
    for (index, resource) in resources.iter().enumerate() {
        let (group, version) = split(&resource.api_version, '/');
        let path = rust_path(&format!("{}.{}", package_of(&resource.api_version), resource.kind));
        writeln!(
            rows,
            "crate::BuiltIn {{ resource: crate::Resource::of_static({group:?}, {version:?}, {:?}, {:?}, {}), \
             singular: {:?}, verbs: &{:?}, short_names: &{:?}, categories: &{:?}, subresources: &[{}], \
             info: &{path}_INFO, create: || Box::new({path}::default()) }},",
            resource.name,
            resource.kind,
            resource.namespaced,
            resource.singular_name,
            resource.verbs,
            resource.short_names,
            resource.categories,
            subresources(facts, resource),
        )?;
        writeln!(
            out,
            "impl crate::Served for {path} {{ \
             fn resource() -> &'static crate::Resource {{ &{table}[{index}].resource }} }}"
        )?;
    }
    writeln!(out, "/// {about}")?;
    writeln!(out, "pub static {table}: [crate::BuiltIn; {}] = [{rows}];", resources.len())
}

fn subresources(facts: &Facts, parent: &Resource) -> String {
    let describe = |child: &Resource| {
        let (plural, name) = split(&child.name, '/');
        (child.api_version == parent.api_version && plural == parent.name).then(|| {
            format!(
                "crate::Subresource {{ name: {name:?}, group: {:?}, version: {:?}, kind: {:?}, verbs: &{:?} }},",
                child.group, child.version, child.kind, child.verbs
            )
        })
    };
    facts.resources.iter().filter_map(describe).collect()
}
