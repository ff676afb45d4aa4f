//! Decides which files a ConfigMap, Secret, downward API or projected volume holds.

use keelson_api::Str;
use keelson_api::core::v1::{DownwardAPIVolumeFile, KeyToPath, Pod, ServiceAccountTokenProjection, Volume};
use keelson_api::pod::ResourceList;

use crate::atomic::{File, Files};
use crate::tokens::Tokens;
use crate::{Error, Reference, Result, Sources, downward};

const DEFAULT_MODE: i32 = 0o644;

pub enum Part<'a> {
    Keys { from: Reference, items: &'a [KeyToPath], optional: bool },
    Downward(&'a [DownwardAPIVolumeFile]),
    Token(&'a ServiceAccountTokenProjection),
}

impl Part<'_> {
    pub fn reference(self) -> Option<Reference> {
        if let Self::Keys { from, .. } = self { Some(from) } else { None }
    }
}

fn keys<'a>(kind: fn(Str) -> Reference, name: &Str, items: &'a [KeyToPath], optional: Option<bool>) -> Part<'a> {
    Part::Keys { from: kind(name.clone()), items, optional: optional == Some(true) }
}

/// `None` for a volume whose content does not come from the API.
pub fn parts(volume: &Volume) -> Option<Vec<Part<'_>>> {
    let source = &volume.volume_source;
    if let Some(map) = &source.config_map {
        return Some(vec![keys(Reference::ConfigMap, &map.local_object_reference.name, &map.items, map.optional)]);
    }
    if let Some(secret) = &source.secret {
        return Some(vec![keys(Reference::Secret, &secret.secret_name, &secret.items, secret.optional)]);
    }
    if let Some(downward) = &source.downward_api {
        return Some(vec![Part::Downward(&downward.items)]);
    }
    let mut parts = Vec::new();
    for one in &source.projected.as_ref()?.sources {
        if let Some(map) = &one.config_map {
            parts.push(keys(Reference::ConfigMap, &map.local_object_reference.name, &map.items, map.optional));
        }
        if let Some(secret) = &one.secret {
            parts.push(keys(Reference::Secret, &secret.local_object_reference.name, &secret.items, secret.optional));
        }
        parts.extend(one.downward_api.as_ref().map(|downward| Part::Downward(&downward.items)));
        parts.extend(one.service_account_token.as_deref().map(Part::Token));
    }
    Some(parts)
}

fn default_mode(volume: &Volume) -> i32 {
    let source = &volume.volume_source;
    None.or_else(|| source.config_map.as_ref()?.default_mode)
        .or_else(|| source.secret.as_ref()?.default_mode)
        .or_else(|| source.downward_api.as_ref()?.default_mode)
        .or_else(|| source.projected.as_ref()?.default_mode)
        .unwrap_or(DEFAULT_MODE)
}

pub fn fs_group(pod: &Pod) -> Option<u32> {
    pod.spec.security_context.as_ref()?.fs_group?.try_into().ok()
}

/// The user of every container, if the pod gives them all the same one.
fn only_user(pod: &Pod) -> Option<u32> {
    let of_pod = pod.spec.security_context.as_ref().and_then(|context| context.run_as_user);
    let mut users =
        pod.spec.all_containers().map(|each| each.security_context.as_ref().and_then(|own| own.run_as_user));
    let first = users.next()?.or(of_pod)?;
    users.all(|user| user.or(of_pod) == Some(first)).then_some(first)?.try_into().ok()
}

pub fn files(pod: &Pod, volume: &Volume, sources: &Sources, tokens: &Tokens, node: &ResourceList) -> Result<Files> {
    let group = fs_group(pod);
    let file = |content: &[u8], mode: Option<i32>| {
        let mode = mode.unwrap_or_else(|| default_mode(volume)).cast_unsigned() & 0o777;
        File { content: content.to_vec(), mode: if group.is_some() { mode | 0o440 } else { mode }, owner: None }
    };
    let mut files = Files::new();
    for part in parts(volume).into_iter().flatten() {
        match part {
            Part::Keys { from, items, optional } => {
                let entries = sources.entries(&from, optional)?;
                if items.is_empty() {
                    files.extend(entries.iter().map(|(key, content)| (key.into(), file(content, None))));
                }
                for item in items {
                    match entries.get(item.key.as_str()) {
                        Some(content) => drop(files.insert(item.path.as_str().into(), file(content, item.mode))),
                        None if optional => {}
                        None => return Err(Error(format!("{from} has no key {:?}", item.key))),
                    }
                }
            }
            Part::Downward(items) => {
                for item in items {
                    let text = match (&item.field_ref, &item.resource_field_ref) {
                        (Some(field), _) => downward::field(pod, &field.field_path)?,
                        (_, Some(resource)) => downward::resource(pod, "", resource, node)?,
                        _ => continue,
                    };
                    files.insert(item.path.as_str().into(), file(text.as_bytes(), item.mode));
                }
            }
            Part::Token(wanted) => {
                let owner = only_user(pod);
                let private = (owner.is_some() || group.is_some()).then_some(0o600);
                files.insert(wanted.path.as_str().into(), File { owner, ..file(tokens.get(wanted)?, private) });
            }
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;

    use super::*;

    fn project(volume: &str, context: &str) -> Result<String> {
        let pod = parse(&format!("{{metadata: {{name: web}}, spec: {{securityContext: {context}}}}}")).unwrap();
        let map = parse("{metadata: {name: map}, data: {a: one}, binaryData: {b: dHdv}}").unwrap();
        let sources = Sources::of(vec![map], vec![]);
        let files = files(&pod, &parse(volume).unwrap(), &sources, &Tokens::default(), &ResourceList::new())?;
        let show = |(path, file): (std::path::PathBuf, File)| {
            format!("{} {:o} {};", path.display(), file.mode, String::from_utf8_lossy(&file.content))
        };
        Ok(files.into_iter().map(show).collect())
    }

    #[test]
    fn sources_become_files() {
        for (volume, context, expected) in [
            ("{configMap: {name: map}}", "{}", Ok("a 644 one;b 644 two;")),
            ("{configMap: {name: map, items: [{key: a, path: x/y, mode: 256}]}}", "{}", Ok("x/y 400 one;")),
            ("{configMap: {name: map, defaultMode: 256}}", "{fsGroup: 5}", Ok("a 440 one;b 440 two;")),
            ("{configMap: {name: map, items: [{key: c, path: c}]}}", "{}", Err("configmap \"map\" has no key \"c\"")),
            ("{configMap: {name: map, optional: true, items: [{key: c, path: c}]}}", "{}", Ok("")),
            ("{secret: {secretName: map}}", "{}", Err("secret \"map\" not found")),
            (
                "{projected: {sources: [{secret: {name: none, optional: true}},
                   {downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}]}}",
                "{}",
                Ok("name 644 web;"),
            ),
        ] {
            assert_eq!(project(volume, context), expected.map(String::from).map_err(Error::new), "{volume}");
        }
    }
}
