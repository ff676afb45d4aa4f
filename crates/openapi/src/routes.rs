//! The paths of a resource and the operations on each, apart from how a dialect writes them.

use keelson_api::reflect::StructInfo;
use keelson_api::{Resource, Subresource};

use crate::parameters::{self, DELETE, DRY_RUN, FORCE, Parameters, SELECT, WATCH, WRITE};
use crate::{Api, CustomKind};

pub struct Route<'a> {
    pub path: String,
    /// The group version that serves the path, in the style of `rbacAuthorization_v1`.
    pub tag: String,
    pub subject: Subject<'a>,
    pub operations: Vec<Operation<'a>>,
}

/// The kind that a path reads and writes.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
    pub custom: Option<CustomKind<'a>>,
}

pub struct Operation<'a> {
    pub method: &'static str,
    /// The value of `x-kubernetes-action`.
    pub action: &'static str,
    /// Generated clients name their methods after this.
    pub id: String,
    pub description: String,
    pub query: &'static [Parameters],
    pub request: Body<'a>,
    pub response: Body<'a>,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    None,
    Text,
    Patch,
    Object(&'static StructInfo),
    Custom(Subject<'a>, CustomKind<'a>),
    CustomList(Subject<'a>, CustomKind<'a>),
}

/// Deleting one of these answers with the object; any other kind answers with a Status.
const RETURNED_BY_DELETE: &[&str] = &[
    "CSIDriver",
    "CSINode",
    "DeviceClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "PodTemplate",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "ResourceQuota",
    "ResourceSlice",
    "Service",
    "ServiceAccount",
    "StorageClass",
    "VolumeAttachment",
    "VolumeAttributesClass",
];

pub fn of(api: Api<'_>) -> Vec<Route<'_>> {
    let Api { resource, custom, .. } = api;
    let subject = Subject { group: &resource.group, version: &resource.version, kind: &resource.kind, custom };
    let (prefix, plural) = (resource.path_prefix(), &resource.plural);
    let (scope, namespaced) = if resource.namespaced { ("/namespaces/{namespace}", "Namespaced") } else { ("", "") };
    let collection = format!("{prefix}{scope}/{plural}");
    let item = format!("{collection}/{{name}}");
    let target = Target { resource, subject, name: format!("{namespaced}{}", resource.kind) };

    let served = |verbs: &[&'static str]| verbs.iter().copied().filter(|verb| api.verbs.contains(verb)).collect();
    let mut routes = vec![
        target.rest(collection, served(&["list", "create", "deletecollection"])),
        target.rest(item.clone(), served(&["get", "update", "patch", "delete"])),
    ];
    if resource.namespaced {
        let everywhere = Target { name: format!("{}ForAllNamespaces", resource.kind), ..target };
        routes.push(everywhere.rest(format!("{prefix}/{plural}"), served(&["list"])));
    }
    routes.extend(api.subresources.iter().flat_map(|subresource| target.subresource(&item, subresource)));
    routes.retain(|route| !route.operations.is_empty());
    routes
}

impl<'a> Subject<'a> {
    /// The descriptor of this kind, or with the suffix `List` that of its list.
    pub fn info(self, suffix: &str) -> Option<&'static StructInfo> {
        let package = self.group.split('.').next().filter(|first| !first.is_empty()).unwrap_or("core");
        StructInfo::named(&format!("{package}/{}.{}{suffix}", self.version, self.kind))
            .filter(|_| self.custom.is_none())
    }

    fn body(self) -> Option<Body<'a>> {
        self.custom.map(|kind| Body::Custom(self, kind)).or_else(|| self.info("").map(Body::Object))
    }

    fn list_body(self) -> Option<Body<'a>> {
        self.custom.map(|kind| Body::CustomList(self, kind)).or_else(|| self.info("List").map(Body::Object))
    }
}

struct Target<'a> {
    resource: &'a Resource,
    subject: Subject<'a>,
    /// How the ids of its operations end, such as `NamespacedPodStatus`.
    name: String,
}

impl<'a> Target<'a> {
    fn subresource(&self, item: &str, subresource: &'static Subresource) -> Vec<Route<'a>> {
        let subject = match subresource.version {
            "" if self.subject.custom.is_some() => self.subject,
            "" => Subject { kind: subresource.kind, ..self.subject },
            version => Subject { group: subresource.group, version, kind: subresource.kind, custom: None },
        };
        let target = Self { subject, name: format!("{}{}", self.name, capitalized(subresource.name)), ..*self };
        let path = format!("{item}/{}", subresource.name);
        let stream = |query| vec![target.connect(path.clone(), &["get", "post"], query)];
        match subresource.name {
            "attach" => stream(&[parameters::CONTAINER, parameters::STREAMS]),
            "exec" => stream(&[parameters::COMMAND, parameters::CONTAINER, parameters::STREAMS]),
            "portforward" => stream(&[parameters::PORTS]),
            "log" => vec![target.rest(path, vec!["log"])],
            "proxy" => {
                let methods = &["get", "put", "post", "delete", "options", "head", "patch"];
                let below = Self { name: format!("{}WithPath", target.name), ..target };
                vec![below.connect(format!("{path}/{{path}}"), methods, &[]), target.connect(path, methods, &[])]
            }
            _ => vec![target.rest(path, subresource.verbs.to_vec())],
        }
    }

    fn rest(&self, path: String, verbs: Vec<&str>) -> Route<'a> {
        self.route(path, verbs.into_iter().filter_map(|verb| self.operation(verb)).collect())
    }

    fn operation(&self, verb: &str) -> Option<Operation<'a>> {
        let object = self.subject.body()?;
        let meta = |name| StructInfo::named(name).map(Body::Object);
        let (options, status) = (meta("meta/v1.DeleteOptions")?, meta("meta/v1.Status")?);
        let deleted = if self.subject.custom.is_none() && RETURNED_BY_DELETE.contains(&self.subject.kind) {
            object
        } else {
            status
        };
        let (method, action, word, query, request, response): (_, _, _, &[Parameters], _, _) = match verb {
            "list" => ("get", "list", "list", &[SELECT, WATCH], Body::None, self.subject.list_body()?),
            "get" => ("get", "get", "read", &[], Body::None, object),
            "log" => ("get", "get", "read", &[parameters::CONTAINER, parameters::LOG], Body::None, Body::Text),
            "create" => ("post", "post", "create", &[DRY_RUN, WRITE], object, object),
            "update" => ("put", "put", "replace", &[DRY_RUN, WRITE], object, object),
            "patch" => ("patch", "patch", "patch", &[DRY_RUN, WRITE, FORCE], Body::Patch, object),
            "delete" => ("delete", "delete", "delete", &[DRY_RUN, DELETE], options, deleted),
            "deletecollection" => ("delete", "deletecollection", "delete", &[DRY_RUN, DELETE, SELECT], options, status),
            _ => return None,
        };
        let id = self.id(word, if verb == "deletecollection" { "Collection" } else { "" });
        let many = matches!(verb, "list" | "deletecollection");
        let description = format!("{word} {}{}", self.subject.kind, if many { " objects" } else { "" });
        Some(Operation { method, action, id, description, query, request, response })
    }

    fn connect(&self, path: String, methods: &[&'static str], query: &'static [Parameters]) -> Route<'a> {
        let operation = |&method| Operation {
            method,
            action: "connect",
            id: self.id("connect", &capitalized(method)),
            description: format!("connect to a {}", self.resource.kind),
            query,
            request: Body::None,
            response: Body::Text,
        };
        self.route(path, methods.iter().map(operation).collect())
    }

    fn route(&self, path: String, operations: Vec<Operation<'a>>) -> Route<'a> {
        Route {
            path,
            tag: format!("{}_{}", self.group_name(), self.resource.version),
            subject: self.subject,
            operations,
        }
    }

    fn id(&self, word: &str, qualifier: &str) -> String {
        format!(
            "{word}{}{}{qualifier}{}",
            capitalized(&self.group_name()),
            capitalized(&self.resource.version),
            self.name
        )
    }

    fn group_name(&self) -> String {
        let mut words = self.resource.group.trim_end_matches(".k8s.io").split('.');
        let first = words.next().filter(|first| !first.is_empty()).unwrap_or("core");
        words.fold(first.to_owned(), |name, word| name + &capitalized(word))
    }
}

fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}
