//! Where containers' images come from.

use keelson_testbed::{Layer, Registry};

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
    with_embedded(&[], |node| {
        assert!(run(&mut node.image("list")).contains(BUSYBOX));
        assert!(refusal(node.image("import").arg("/etc/passwd")).contains("cannot import /etc/passwd"));
        run(node.image("remove").arg(BUSYBOX));
        assert!(!run(&mut node.image("list")).contains(BUSYBOX));
        assert!(refusal(node.image("remove").arg(BUSYBOX)).contains("does not exist"));
    });
}

#[test]
fn unused_images_are_collected_unless_they_cannot_be_pulled_again() {
    let eager = [
        "--image-gc-high-threshold=0",
        "--image-gc-low-threshold=0",
        "--minimum-image-ttl-duration=1ms",
        "--housekeeping-interval=20ms",
    ];
    with_embedded(&[], |node| {
        let registry = Registry::start();
        let [used, unused] = ["used", "unused"].map(|name| {
            let image = registry.push(name, "1", &TestImage::busybox().layer(Layer::default().file(name, 0o644, name)));
            node.run(name, &idle(&format!("image: '{image}'")), "");
            image
        });
        node.kubectl(&["delete", "pod", "unused"]);
        node.restart_with(&eager);
        wait_until("the image to go", || !run(&mut node.image("list")).contains(&unused));
        let is_listed = |name: &str| node.api.get(NODE)["status"]["images"].to_string().contains(name);
        wait_until("the node to say so", || is_listed(&used) && is_listed(BUSYBOX) && !is_listed(&unused));
    });
}

#[test]
fn an_image_serves_as_a_volume() {
    with_embedded(&["--feature-gates=ImageVolume=true"], |node| {
        node.import(
            "localhost/data:1",
            &TestImage::empty().layer(Layer::default().file("models/a", 0o644, "weights\n")),
        );
        let mounts = "volumeMounts: [{name: v, mountPath: /all}, {name: v, mountPath: /part, subPath: models}]";
        let reader = container("app", "cat /all/models/a /part/a; touch /part/b 2>&1; true", mounts);
        let output = node.output("p", reader, "volumes: [{name: v, image: {reference: 'localhost/data:1'}}]");
        assert_eq!(output, "weights\nweights\ntouch: /part/b: Read-only file system\n");
    });
}

#[test]
fn a_command_and_its_arguments_replace_those_of_the_image() {
    with_node(&[], |node| {
        node.import(
            "localhost/echo:1",
            &TestImage::busybox().setting("Entrypoint", json!(["echo", "entry"])).setting("Cmd", json!(["cmd"])),
        );
        for (name, fields, expected) in [
            ("neither", "", "entry cmd"),
            ("args", "args: [$(WORD)]", "entry given"),
            ("command", "command: [echo, $(WORD)]", "given"),
            ("both", "command: [echo], args: [$$(WORD), $(OTHER)]", "$(WORD) $(OTHER)"),
        ] {
            let own = yaml(&format!(
                "{{name: app, image: 'localhost/echo:1', env: [{{name: WORD, value: given}}], {fields}}}"
            ));
            assert_eq!(node.output(name, own, "").trim(), expected);
        }
    });
}
