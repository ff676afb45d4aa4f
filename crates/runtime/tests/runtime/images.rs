use std::fs;

use keelson_runtime::*;
use keelson_testbed::{Compression, Layer, Registry, TestImage};

use crate::node::*;

fn saying(text: &str) -> TestImage {
    TestImage::busybox().layer(Layer::default().file("message", 0o644, format!("{text}\n")))
}

fn entries(folder: &str) -> usize {
    fs::read_dir(data_dir().join("images").join(folder)).unwrap().count()
}

#[test]
fn layers_stack_with_whiteouts_however_many() {
    on_node(async |node| {
        let files = |names: &[&str]| names.iter().fold(Layer::default(), |layer, name| layer.file(name, 0o644, ""));
        let mut image = TestImage::busybox().layer(files(&["t/gone", "t/kept", "t/opaque/old", "t/remade/old"])).layer(
            files(&["t/.wh.gone", "t/opaque/new", "t/opaque/.wh..wh..opq", "t/.wh.remade"]).folder("t/remade", 0o755),
        );
        for number in 0..150 {
            image = image.layer(files(&[&format!("many/{number}")])).layer(Layer::default());
        }
        import("stack", &image);
        let config = ContainerConfig { image: "stack".into(), ..sh("find /t | sort | xargs; ls /many | wc -l") };
        assert_eq!(node.output(config).await, ["/t /t/kept /t/opaque /t/opaque/new /t/remade", "150"]);
    });
}

#[test]
fn a_folder_that_a_layer_does_not_list_stays_as_lower_layers_made_it() {
    on_node(async |node| {
        let files = |names: &[&str]| names.iter().fold(Layer::default(), |layer, name| layer.file(name, 0o644, ""));
        let folders = |mode| {
            let names = ["t", "t/kept", "t/stated", "t/gone", "t/opaque", "t/opaque/old"];
            names.iter().fold(Layer::default(), |layer, name| layer.folder(name, mode))
        };
        // The images share their upper layers.
        for (name, mode) in [("open", 0o1777), ("closed", 0o700)] {
            let image = TestImage::busybox()
                .layer(folders(mode))
                .layer(files(&["t/kept/a", "t/stated/a", "t/gone/a", "t/opaque/old/a"]).folder("t/stated", 0o750))
                .layer(files(&["t/kept/b", "t/.wh.gone", "t/opaque/.wh..wh..opq"]).folder("t/opaque", 0o711));
            import(name, &image);
            let config = ContainerConfig { image: name.into(), ..sh("find /t | sort | xargs stat -c %n=%a | xargs") };
            let expected = format!(
                "/t={mode:o} /t/kept={mode:o} /t/kept/a=644 /t/kept/b=644 /t/opaque=711 /t/stated=750 /t/stated/a=644"
            );
            assert_eq!(node.output(config).await, [expected]);
        }
    });
}

#[test]
fn pulls_by_tag_digest_and_platform() {
    on_node(async |node| {
        let registry = Registry::start();
        let (plain, packed) = (saying("gzip"), saying("zstd").compression(Compression::Zstd));
        let foreign = saying("foreign").architecture("mips");
        let by_tag = registry.push("team/app", "1", &plain);
        let by_index = registry.push_index("multi", "1", &[foreign.clone(), packed.clone()]);
        for (name, image, text) in [(by_tag, plain, "gzip"), (by_index, packed, "zstd")] {
            let (first, second) = tokio::join!(node.pull_image(&name, None), node.pull_image(&name, None));
            let pulled = first.unwrap();
            assert_eq!((&pulled.id, &pulled), (&image.id(), &second.unwrap()));
            node.remove_image(&name).await.unwrap();
            assert_eq!(node.image_status(&name).await.unwrap(), None);

            let by_digest = pulled.digests[0].clone();
            assert_eq!(node.pull_image(&by_digest, None).await.unwrap().id, image.id());
            let id = node.start(ContainerConfig { image: by_digest.clone(), ..sh("sleep 1000") }).await;
            node.remove_image(&pulled.id).await.unwrap();
            assert_eq!(node.exec(&id, "cat /message").await.trim(), text);
            assert_eq!(node.container_status(&id).await.unwrap().image_ref, by_digest);
            node.remove_container(&id).await.unwrap();
            assert_eq!(entries("layers"), 1);
        }
        let only_foreign = registry.push_index("multi", "2", &[foreign]);
        assert!(node.pull_image(&only_foreign, None).await.unwrap_err().to_string().contains("no variant for linux/"));
    });
}

#[test]
fn a_damaged_or_missing_image_leaves_nothing() {
    on_node(async |node| {
        let registry = Registry::start();
        let image = saying("lower").layer(Layer::default().file("top", 0o644, "x")).compression(Compression::None);
        let name = registry.push("app", "1", &image);
        let mut layer = fs::read(registry.top_layer_file(&image)).unwrap();
        *layer.last_mut().unwrap() = 1;
        fs::write(registry.top_layer_file(&image), layer).unwrap();
        for (name, why) in [(name.clone(), "digest"), (name.replace("app:1", "app:2"), "manifest unknown")] {
            let error = node.pull_image(&name, None).await.unwrap_err().to_string();
            assert!(error.contains(why) && error.contains(&name), "{error}");
        }
        keelson_testbed::wait_until("the staged layers to go", || entries("staging") == 0);
        assert_eq!((node.list_images().await.unwrap().len(), entries("layers")), (1, 1));
    });
}
