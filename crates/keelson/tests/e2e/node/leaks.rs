//! Many pods come and go while Keelson is killed, and nothing stays behind.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::*;

const AT_ONCE: usize = 25;

/// Every process, mount, cgroup, link and file that a pod could leave.
fn survey(node: &Node) -> BTreeSet<String> {
    let script = format!(
        "cut -d' ' -f2 /proc/mounts; ip -br link | cut -d' ' -f1; find /sys/fs/cgroup -type d
         grep -hsx -e sleep -e keelson-pod -e pause -e 'containerd-shim' /proc/[0-9]*/comm
         cd {}; find /run/keelson /var/lib/kubelet /var/log/pods sandboxes pods network cni images/leases -not -name 'last_reserved*' 2>/dev/null; true",
        node.data_dir().display()
    );
    shell(&script).lines().map(String::from).collect()
}

fn churn(node: &mut Node, count: usize) {
    let spec = "terminationGracePeriodSeconds: 1, volumes: [{name: v, emptyDir: {medium: Memory}}]";
    let own = idle("volumeMounts: [{name: v, mountPath: /v, subPath: part}]");
    node.run("first", &own, spec);
    node.kubectl(&["delete", "pod", "first"]);
    let (before, mut rng) = (survey(node), fastrand::Rng::with_seed(1));
    let mut kill_soon = |node: &mut Node| {
        let moment = Instant::now() + Duration::from_millis(rng.u64(..600));
        wait_until("the moment to strike", || Instant::now() >= moment);
        node.restart();
    };
    for round in 0..count / AT_ONCE {
        let names: Vec<String> = (0..AT_ONCE).map(|index| format!("p{round}-{index}")).collect();
        for (index, name) in names.iter().enumerate() {
            node.create(name, &own, &format!("{spec}, shareProcessNamespace: {}", index % 5 == 0));
        }
        // containerd 1.6 loses track of a shim if the caller goes away while a sandbox is made.
        if !is_on_containerd() {
            kill_soon(node);
        }
        names.iter().for_each(|name| drop(node.wait(name, is_ready)));
        node.api.must("DELETE", &format!("{PODS}?gracePeriodSeconds={}", round % 2), None);
        kill_soon(node);
        names.iter().for_each(|name| node.wait_until_gone(name));
    }
    let mut last = Vec::new();
    wait_until("everything to be cleaned up", || {
        let left: Vec<String> = survey(node).difference(&before).cloned().collect();
        if std::mem::replace(&mut last, left.clone()) != left {
            println!("left over: {left:?}");
        }
        left.is_empty()
    });
}

#[test]
fn fifty_pods_leave_nothing() {
    with_node(&[], |node| churn(node, 50));
}

#[test]
#[ignore = "slow: make test-leaks"]
fn five_hundred_pods_leave_nothing() {
    with_node(&[], |node| churn(node, 500));
}
