//! The quick part of fuzzing.
#![allow(clippy::unwrap_used)]

use std::panic::catch_unwind;

use keelson_fuzz::TARGETS;

const MUTATIONS: usize = 2000;

fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut fastrand::Rng) {
    let (at, from) = (random.usize(..=input.len()), random.usize(..other.len()));
    let until = input.len().min(at + random.usize(..4));
    match random.u8(..3) {
        0 => drop(input.splice(at..until, other[from..].iter().take(random.usize(..12)).copied())),
        1 => input[at..until].fill_with(|| random.choice(other).copied().unwrap()),
        _ => input[at..until].fill(random.choice([0, 0x7f, 0x80, 0xff, b'9']).unwrap()),
    }
}

#[test]
fn mutated_seeds_cause_no_panic() {
    for target in TARGETS {
        let (seeds, mut random) = ((target.seeds)(), fastrand::Rng::with_seed(1));
        for _ in 0..MUTATIONS {
            let mut input = random.choice(&seeds).unwrap().clone();
            (0..random.usize(1..4)).for_each(|_| mutate(&mut input, random.choice(&seeds).unwrap(), &mut random));
            assert!(catch_unwind(|| (target.run)(&input)).is_ok(), "{}: {}", target.name, input.escape_ascii());
        }
    }
}
