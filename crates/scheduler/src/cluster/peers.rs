//! The pods that an affinity term or a spread constraint is about.

use keelson_api::core::v1::{Namespace, PodAffinityTerm};
use keelson_api::meta::v1::LabelSelector;
use keelson_api::{Selector, Str};

use super::{Cluster, Family};

#[derive(PartialEq)]
pub struct Peers {
    pub(super) namespaces: Vec<Str>,
    /// It adds to those.
    pub(super) namespace_selector: Option<Selector>,
    /// `None` matches no pod.
    selector: Option<Selector>,
    /// Labels that every match has, each with its possible values. Indexes are searched by one of them.
    pub(super) anchors: Vec<(Str, Vec<Str>)>,
}

impl Peers {
    pub fn in_namespace(namespace: &str, selector: Option<&LabelSelector>) -> Self {
        let labels = selector.iter().flat_map(|selector| &selector.match_labels);
        let sets = selector.iter().flat_map(|selector| &selector.match_expressions).filter(|set| set.operator == "In");
        let anchors = (labels.map(|(key, value)| (key.clone(), vec![value.clone()])))
            .chain(sets.map(|set| (set.key.clone(), set.values.clone())));
        Self {
            namespaces: vec![namespace.into()],
            namespace_selector: None,
            selector: selector.and_then(|selector| Selector::from_api(selector).ok()),
            anchors: anchors.collect(),
        }
    }

    /// `namespace` is that of the pod which has the term.
    pub fn of_term(namespace: &str, term: &PodAffinityTerm) -> Self {
        let mut peers = Self::in_namespace(namespace, term.label_selector.as_deref());
        if !term.namespaces.is_empty() || term.namespace_selector.is_some() {
            peers.namespaces = term.namespaces.clone();
            peers.namespace_selector = term.namespace_selector.as_ref().and_then(|all| Selector::from_api(all).ok());
        }
        peers
    }

    pub fn include(&self, family: &Family, cluster: &Cluster) -> bool {
        let selects_namespace = |selector: &Selector| {
            let namespace = || cluster.get::<Namespace>("", &family.namespace);
            selector.is_empty() || namespace().is_some_and(|namespace| selector.matches(&namespace.metadata.labels))
        };
        self.selector.as_ref().is_some_and(|selector| selector.matches(&family.labels))
            && (self.namespaces.contains(&family.namespace)
                || self.namespace_selector.as_ref().is_some_and(selects_namespace))
    }
}
