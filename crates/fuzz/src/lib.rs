//! Each target takes any bytes, and panics if a parser does, or if what it reads does not survive being written again.
//! `make test` feeds them seeded mutations and every past finding; `make fuzz` runs them under libFuzzer.
#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod encodings;
mod layers;
mod patches;
mod spdy;
mod words;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 7] = [
    Target { name: "protobuf", run: encodings::protobuf, seeds: encodings::protobuf_seeds },
    Target { name: "manifests", run: encodings::manifests, seeds: encodings::manifest_seeds },
    Target { name: "quantities", run: words::quantities, seeds: words::quantity_seeds },
    Target { name: "selectors", run: words::selectors, seeds: words::selector_seeds },
    Target { name: "patches", run: patches::run, seeds: patches::seeds },
    Target { name: "spdy", run: spdy::run, seeds: spdy::seeds },
    Target { name: "layers", run: layers::run, seeds: layers::seeds },
];

fn texts(all: &[&str]) -> Vec<Vec<u8>> {
    all.iter().map(|&text| text.into()).collect()
}
