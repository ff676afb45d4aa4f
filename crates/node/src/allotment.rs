//! What one pod has to itself: CPUs, devices and a range of user ids. It is kept in the pod's folder across restarts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use keelson_api::Str;
use keelson_api::core::v1::{Container, Pod, PodSpec};
use keelson_runtime::IDS_PER_POD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::pod::Why;

/// Above the ranges that `/etc/subuid` and systemd give to others.
const FIRST_HOST_ID: u32 = 0x7000_0000;
const ID_RANGES: u32 = 4000;
const MOST_CPUS: u32 = 1 << 16;

/// By container.
type Dealt<T> = BTreeMap<Str, Vec<T>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allotment {
    pub first_host_id: Option<u32>,
    pub cpus: Dealt<u32>,
    /// By resource.
    pub devices: BTreeMap<Str, Dealt<String>>,
}

/// What the node has to give.
#[derive(Default)]
pub struct Stock {
    /// Those of one core are neighbours. `None` without the static policy.
    pub cpus: Option<Vec<u32>>,
    /// The healthy ones, by resource.
    pub devices: BTreeMap<Str, Vec<String>>,
}

/// By pod UID. Most pods have none.
#[derive(Default)]
pub struct Allotments(Mutex<HashMap<Str, Allotment>>);

impl Allotments {
    pub fn of(&self, uid: &str) -> Allotment {
        self.0.lock().get(uid).cloned().unwrap_or_default()
    }

    pub fn restore(&self, uid: Str, allotment: Allotment) {
        self.0.lock().insert(uid, allotment);
    }

    pub fn release(&self, uid: &str) -> Option<Allotment> {
        self.0.lock().remove(uid)
    }

    /// The CPUs that nobody has to themselves.
    pub fn shared(&self, all: &[u32]) -> Vec<u32> {
        free(all, self.0.lock().values().map(|own| &own.cpus))
    }

    /// Gives nothing to a pod that needs nothing.
    pub fn assign(&self, pod: &Pod, stock: &Stock) -> Result<Option<Allotment>, Why> {
        let (mut held, mut new, spec) = (self.0.lock(), Allotment::default(), &pod.spec);
        let short_of = |what: &str| {
            Why::new("UnexpectedAdmissionError", format_args!("Pod was rejected: too few {what} are free"))
        };
        if spec.host_users == Some(false) {
            let mut ranges = (0..ID_RANGES).map(|index| FIRST_HOST_ID + index * IDS_PER_POD);
            let unused = ranges.find(|&first| held.values().all(|own| own.first_host_id != Some(first)));
            new.first_host_id = Some(unused.ok_or_else(|| short_of("user ids"))?);
        }
        if let Some(all) = stock.cpus.as_ref().filter(|_| spec.qos_class() == "Guaranteed") {
            let unused = free(all, held.values().map(|own| &own.cpus));
            new.cpus = deal(spec, "cpu", &unused).ok_or_else(|| short_of("whole CPUs"))?;
        }
        for (resource, all) in &stock.devices {
            let unused = free(all, held.values().filter_map(|own| own.devices.get(resource)));
            let dealt =
                deal(spec, resource, &unused).ok_or_else(|| short_of(&format!("healthy devices of {resource}")))?;
            new.devices.extend((!dealt.is_empty()).then(|| (resource.clone(), dealt)));
        }
        let new = Some(new).filter(|new| *new != Allotment::default());
        held.extend(new.clone().map(|new| (pod.metadata.uid.clone(), new)));
        Ok(new)
    }
}

fn free<'a, T: Clone + Ord + 'a>(all: &[T], dealt: impl Iterator<Item = &'a Dealt<T>>) -> Vec<T> {
    let taken: BTreeSet<&T> = dealt.flat_map(BTreeMap::values).flatten().collect();
    all.iter().filter(|one| !taken.contains(one)).cloned().collect()
}

/// An init container borrows what the containers after it will get.
fn deal<T: Clone>(spec: &PodSpec, resource: &str, mut unused: &[T]) -> Option<Dealt<T>> {
    let need = |own: &Container| {
        own.resources.limits.get(resource).filter(|limit| limit.is_whole()).map_or(0, |limit| limit.units())
    };
    let mut dealt = Dealt::new();
    for (index, container) in spec.all_containers().enumerate().filter(|(_, own)| need(own) > 0) {
        let (own, rest) = unused.split_at_checked(need(container).try_into().ok()?)?;
        dealt.insert(container.name.clone(), own.to_vec());
        if index >= spec.init_containers.len() || container.is_sidecar() {
            unused = rest;
        }
    }
    Some(dealt)
}

/// The kernel's form, such as `0-3,8`.
pub fn parse_cpus(text: &str) -> Result<BTreeSet<u32>, &'static str> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty() && *range.end() < MOST_CPUS)
    };
    let ranges: Option<Vec<_>> = text.trim().split(',').map(range).collect();
    Ok(ranges.ok_or("write a list of CPUs, such as 0-1,4")?.into_iter().flatten().collect())
}

pub fn list_cpus(cpus: &[u32]) -> String {
    cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_given_twice_and_init_containers_borrow() {
        let (allotments, all) = (Allotments::default(), vec![1, 2, 3, 4]);
        let stock = Stock { cpus: Some(all.clone()), devices: [("a.test/gpu".into(), vec!["x".into()])].into() };
        let sized = |name: &str, cpu: &str| {
            format!("{{name: {name}, resources: {{limits: &{name} {{cpu: {cpu}, memory: 1}}, requests: *{name}}}}}")
        };
        let assign = |uid: &str, spec: String| {
            let pod = keelson_api::yaml::parse(&format!("{{metadata: {{uid: {uid}}}, spec: {{{spec}}}}}")).unwrap();
            allotments.assign(&pod, &stock).map(Option::unwrap_or_default)
        };
        let first = format!(
            "initContainers: [{}], containers: [{}, {}, {}]",
            sized("i", "2"),
            sized("a", "1"),
            sized("b", "2"),
            sized("c", "1500m")
        );
        let cpus = assign("one", first).unwrap().cpus;
        assert_eq!(cpus, [("i".into(), vec![1, 2]), ("a".into(), vec![1]), ("b".into(), vec![2, 3])].into());
        assert_eq!(allotments.shared(&all), [4]);
        assert!(assign("two", format!("containers: [{}]", sized("a", "2"))).is_err());

        let with_gpu = || "hostUsers: false, containers: [{resources: {limits: {a.test/gpu: 1}}}]".to_owned();
        let earlier = assign("three", with_gpu()).unwrap();
        assert!(assign("four", with_gpu()).is_err());
        assert_ne!(assign("five", "hostUsers: false".into()).unwrap().first_host_id, earlier.first_host_id);
        allotments.release("three");
        assert_eq!(assign("four", with_gpu()).unwrap(), earlier);
    }

    #[test]
    fn lists_of_cpus_are_read() {
        assert_eq!(parse_cpus("0-2,5\n"), Ok([0, 1, 2, 5].into()));
        assert!(["", "2-1", "a", "0-4294967295"].iter().all(|text| parse_cpus(text).is_err()));
    }
}
