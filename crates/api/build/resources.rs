//! Writes the table of built-in resources.

use std::fmt::{Result, Write};

use crate::facts::{Facts, Resource, package_of, rust_path, split};

pub fn write(out: &mut String, facts: &Facts) -> Result {
    let resources: Vec<&Resource> = facts.resources.iter().filter(|resource| !resource.name.contains('/')).collect();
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
             fn resource() -> &'static crate::Resource {{ &BUILT_INS[{index}].resource }} }}"
        )?;
    }
    writeln!(out, "/// Every resource that Kubernetes serves by default.")?;
    writeln!(out, "pub static BUILT_INS: [crate::BuiltIn; {}] = [{rows}];", resources.len())?;
    writeln!(out, "/// The Kubernetes release whose API this is.")?;
    writeln!(out, "pub const KUBERNETES_VERSION: &str = {:?};", facts.version)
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
