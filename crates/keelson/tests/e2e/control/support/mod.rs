//! What the tests of this folder share.

mod agent;
mod objects;
mod plane;
mod space;

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};

pub use keelson_testbed::{wait_for, wait_until};
pub use serde_json::{Value, json};

pub use self::agent::{HELD, MANUAL, UNREADY, ended, next_address, started};
pub use self::objects::*;
use self::plane::Plane;
pub use self::space::{Space, path};

/// Runs the test on a cluster of its own, with ready nodes of these names.
pub fn with_nodes(nodes: &[&str], test: impl FnOnce(&Space)) {
    with_flags(&[], nodes, test);
}

pub fn with_flags(flags: &[&str], nodes: &[&str], test: impl FnOnce(&Space)) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    Plane::with(flags, |plane| {
        let (space, is_over) = (Space::new(plane), AtomicBool::new(false));
        nodes.iter().for_each(|name| space.add_node(name, json!({})));
        std::thread::scope(|scope| {
            scope.spawn(|| agent::run(&space, &is_over));
            let _end = SetOnDrop(&is_over);
            test(&space);
        });
    });
}

/// Waits until `probe` gives `expected`. A failure shows what it gave last.
#[track_caller]
pub fn settles<T: PartialEq<E> + Debug, E: Debug>(mut probe: impl FnMut() -> T, expected: E) {
    let mut last = String::new();
    wait_until(&format!("{expected:?}"), || {
        let seen = probe();
        let text = format!("{seen:?}");
        if seen != expected && last != text {
            // Only a test that fails shows what it printed.
            println!("waiting for {expected:?}, and seeing {text}");
            last = text;
        }
        seen == expected
    });
}
