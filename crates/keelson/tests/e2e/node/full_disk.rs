//! A data folder whose disk is full.

use keelson_testbed::{Layer, Registry};

use super::*;
use crate::harness::refusal;
use crate::harness::shorthand::{CONFIG_MAPS, assert_refused, condition, named};

fn on_a_small_disk(test: impl FnOnce(&mut Node)) {
    with_embedded(&["--eviction-hard=imagefs.available<5%", "--housekeeping-interval=100ms"], |node| {
        node.move_to(r#"mkfs.ext4 -q -m0 "$0.img" 64M; mount -o loop "$0.img" "$0""#);
        node.import(BUSYBOX, &TestImage::busybox());
        wait_until("the default account", || {
            node.api.call("GET", "/api/v1/namespaces/default/serviceaccounts/default", None).0 == 200
        });
        test(node);
    });
}

#[test]
fn writes_are_refused_while_reads_and_pods_go_on_and_resume_with_room() {
    on_a_small_disk(|node| {
        let pod = node.run("steady", &idle(""), "");
        let mut events = node.api.watch(&format!("{CONFIG_MAPS}?watch=1&labelSelector=after"));
        let filler = node.data_dir().join("filler");
        let write = || {
            shell(&format!("cat /dev/zero >>{} 2>/dev/null; sync -f {0}", filler.display()));
            node.api.call(
                "POST",
                CONFIG_MAPS,
                Some(json!({"metadata": {"generateName": "c-"}, "data": {"a": "x".repeat(100_000)}})),
            )
        };
        assert_refused(
            &wait_for("a refusal", || Some(write()).filter(|(code, _)| *code != 201)).1,
            507,
            "disk that holds the cluster's data is full",
        );
        // A small write may still fit in the database's own files.
        wait_until("the node to notice", || {
            node.log().contains("cannot report the node's state")
                || condition(&node.api.get(NODE), "DiskPressure")["status"] == "True"
        });
        let listed = node.api.get(CONFIG_MAPS)["items"].take();
        assert_eq!(node.exec("steady", "echo alive"), "alive\n");
        run(&mut node.on_folder(&["snapshot", "save", "/run/snapshot"]));

        std::fs::remove_file(&filler).unwrap();
        let mut after = named("after");
        after["metadata"]["labels"] = json!({"after": ""});
        assert_eq!(node.api.create(CONFIG_MAPS, after), events.next().unwrap()["object"]);
        assert_eq!(app(&node.pod("steady")), app(&pod));
        node.restart();
        assert_eq!(node.api.get(&format!("{CONFIG_MAPS}?labelSelector=!after"))["items"], listed);
    });
}

#[test]
fn a_layer_that_would_fill_the_disk_is_refused() {
    on_a_small_disk(|node| {
        let large = TestImage::busybox().layer(Layer::default().file("zeros", 0o644, vec![0; 70 << 20]));
        std::fs::write("/run/large.tar", large.docker_archive("localhost/large:1")).unwrap();
        let registry = Registry::start();
        let name = registry.push("large", "1", &large);
        node.create("large", &idle(&format!("image: '{name}'")), "");
        assert!(node.event("large", "Failed").contains("larger than the room that is left"));
        assert!(refusal(node.image("import").arg("/run/large.tar")).contains("larger than the room that is left"));
        node.run("small", &idle(""), "");
    });
}
