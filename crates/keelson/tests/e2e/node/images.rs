//! Where containers' images come from.

use keelson_testbed::{Layer, Registry, in_host};

use super::*;
use crate::harness::refusal;

#[test]
fn images_are_pulled_as_the_policy_says() {
    in_host(|| {
        let (node, registry) = (Node::start(), Registry::start());
        let push = |word: &str| {
            registry.push("app", "1", &TestImage::busybox().layer(Layer::default().file("word", 0o644, word)))
        };
        let image = push("old");
        let cat = |policy: &str| container("app", "cat /word", &format!("image: '{image}', imagePullPolicy: {policy}"));
        assert_eq!(node.output("first", cat("IfNotPresent"), ""), "old");
        assert!(node.event("first", "Pulled").starts_with("Successfully pulled"));
        push("new");
        assert_eq!(node.output("second", cat("IfNotPresent"), ""), "old");
        assert_eq!(node.output("third", cat("Always"), ""), "new");

        let absent = format!("image: '{}/absent:1'", registry.address());
        let cases = [
            ("absent", absent.clone(), "ImagePullBackOff"),
            ("never", format!("{absent}, imagePullPolicy: Never"), "ErrImageNeverPull"),
            ("invalid", format!("image: '{}/UPPER:1'", registry.address()), "InvalidImageName"),
        ];
        cases.iter().for_each(|(name, image, _)| drop(node.create(name, &[container("app", IDLE, image)], "")));
        for (name, _, reason) in cases {
            node.wait(name, |pod| app(pod)["state"]["waiting"]["reason"] == reason);
        }
        assert!(node.logs("absent", "").contains("is waiting to start: trying and failing to pull image"));

        node.kubectl(&["set", "image", "pod/absent", &format!("app={BUSYBOX}")]);
        node.wait("absent", is_ready);
        node.kubectl(&["set", "image", "pod/absent", &format!("app={image}")]);
        node.wait("absent", |pod| is_ready(pod) && app(pod)["image"] == *image && app(pod)["restartCount"] == 1);
    });
}

#[test]
fn images_are_listed_and_removed_while_the_node_runs() {
    in_host(|| {
        let node = Node::start();
        assert!(run(&mut node.image("list")).contains(BUSYBOX));
        assert!(refusal(node.image("import").arg("/etc/passwd")).contains("cannot import /etc/passwd"));
        run(node.image("remove").arg(BUSYBOX));
        assert!(!run(&mut node.image("list")).contains(BUSYBOX));
        assert!(refusal(node.image("remove").arg(BUSYBOX)).contains("does not exist"));
    });
}
