//! Runs the target that `TARGET` names under libFuzzer, after writing its seeds into the folder `CORPUS`.
#![no_main]

use std::{env, fs, sync::LazyLock};

use keelson_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    TARGETS
        .iter()
        .find(|target| env::var("TARGET").is_ok_and(|name| name == target.name))
        .expect("TARGET names a target")
});

fn plant_seeds() {
    let corpus = env::var("CORPUS").expect("CORPUS names a folder");
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed).expect("write a seed");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| (TARGET.run)(input));
