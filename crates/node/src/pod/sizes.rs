//! In-place resizing. The spec says what is wanted, the node grants it if there is room, and then it is applied.

use std::collections::BTreeMap;

use keelson_api::Str;
use keelson_api::core::v1::{Container, Pod, PodSpec, ResourceRequirements};

use super::memory::Retry;
use super::{Why, statuses};

/// By container.
pub type Amounts = BTreeMap<Str, ResourceRequirements>;

#[derive(Default)]
pub struct Sizes {
    pub granted: Amounts,
    /// What each container's latest run has.
    pub applied: Amounts,
    /// Why what is wanted is not granted.
    pub pending: Option<Why>,
    /// The CPUs that containers share under the static policy.
    pub shared_cpus: Option<String>,
    /// The cgroups do not have what is granted, or the shared CPUs.
    pub is_stale: bool,
    pub failure: Option<(String, Retry)>,
}

fn wanted(spec: &PodSpec) -> Amounts {
    spec.all_containers().map(|own| (own.name.clone(), own.resources.clone())).collect()
}

impl Sizes {
    /// What an earlier agent has applied counts as granted, and the rest is asked for again.
    pub fn of(pod: &Pod) -> Self {
        let reported =
            statuses(&pod.status).filter_map(|own| Some((own.name.clone(), (**own.resources.as_ref()?).clone())));
        let (applied, mut granted): (Amounts, _) = (reported.collect(), wanted(&pod.spec));
        granted.extend(applied.clone());
        Self { granted, applied, ..Self::default() }
    }

    pub fn granted<'a>(&'a self, container: &'a Container) -> &'a ResourceRequirements {
        self.granted.get(&container.name).unwrap_or(&container.resources)
    }

    pub fn applied<'a>(&'a self, container: &'a Container) -> &'a ResourceRequirements {
        self.applied.get(&container.name).unwrap_or(self.granted(container))
    }

    pub fn is_granted(&self, spec: &PodSpec) -> bool {
        spec.all_containers().all(|own| own.resources == *self.granted(own))
    }

    pub fn grant(&mut self, spec: &PodSpec) {
        (self.granted, self.is_stale, self.failure) = (wanted(spec), true, None);
    }

    pub fn as_granted(&self, spec: &PodSpec) -> PodSpec {
        let mut spec = spec.clone();
        for own in spec.init_containers.iter_mut().chain(&mut spec.containers) {
            own.resources = self.granted(own).clone();
        }
        spec
    }

    pub fn container_as_granted(&self, container: &Container) -> Container {
        Container { resources: self.granted(container).clone(), ..container.clone() }
    }

    pub fn needs_restart(&self, container: &Container) -> bool {
        let (granted, applied) = (self.granted(container), self.applied(container));
        let differs = |name: &str| {
            (granted.requests.get(name), granted.limits.get(name))
                != (applied.requests.get(name), applied.limits.get(name))
        };
        container
            .resize_policy
            .iter()
            .any(|own| own.restart_policy == "RestartContainer" && differs(&own.resource_name))
    }
}
