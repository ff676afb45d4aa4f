//! Prefers the nodes that already hold the pod's images, the more so the larger those are.

use keelson_api::{Str, format_str};

use crate::{Candidate, Cluster, MAX_SCORE, NodeInfo, Plugin};

/// Less than this is pulled too quickly to matter.
const LEAST_BYTES: f64 = (23 << 20) as f64;
const MOST_BYTES_PER_CONTAINER: f64 = (1000 << 20) as f64;

#[derive(Default)]
pub struct ImageLocality;

/// The name as a pod gives it, and as a node that spells it out does.
fn spellings(image: &str) -> [Str; 2] {
    let has_version = image.rsplit('/').next().is_some_and(|last| last.contains(':'));
    let tagged = if has_version { image.into() } else { format_str!("{image}:latest") };
    let registry = match image.split_once('/') {
        None => "docker.io/library/",
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => "",
        Some(_) => "docker.io/",
    };
    [format_str!("{registry}{tagged}"), tagged]
}

impl Plugin for ImageLocality {
    fn score(&self, candidate: &Candidate, cluster: &Cluster, nodes: &[&NodeInfo]) -> Option<Vec<i64>> {
        let containers = || candidate.pod.spec.all_containers();
        let held = containers().filter_map(|one| spellings(&one.image).iter().find_map(|name| cluster.image(name)));
        // An image that few nodes hold counts for less, or they would get all of its pods.
        let all = cluster.nodes().len() as f64;
        let images: Vec<_> = held.map(|image| (image, image.bytes as f64 * image.holders() as f64 / all)).collect();
        let range = MOST_BYTES_PER_CONTAINER * containers().count() as f64 - LEAST_BYTES;
        let score = |info: &&NodeInfo| {
            let bytes: f64 = images.iter().filter(|(image, _)| image.is_on(info)).map(|(_, bytes)| bytes).sum();
            (((bytes - LEAST_BYTES) / range).clamp(0.0, 1.0) * MAX_SCORE as f64) as i64
        };
        (!images.is_empty()).then(|| nodes.iter().map(score).collect())
    }
}
