use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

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

/// Stands before a registry, and lets in only the token that it gives to `user:secret`.
fn token_gate(registry: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let challenge = format!("401 No\r\nWWW-Authenticate: Bearer realm=\"http://{address}/token\",service=\"test\"");
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head: String = lines.map(|line| line + "\r\n").collect();
            if head.contains("Bearer granted") {
                let mut behind = TcpStream::connect(&registry).unwrap();
                write!(behind, "{head}Connection: close\r\n\r\n").unwrap();
                let _ = std::io::copy(&mut behind, &mut client);
            } else if head.starts_with("GET /token?") && head.contains("Basic dXNlcjpzZWNyZXQ=") {
                let _ = write!(client, "HTTP/1.0 200 OK\r\n\r\n{{\"token\": \"granted\"}}");
            } else {
                let _ = write!(client, "HTTP/1.0 {challenge}\r\n\r\n");
            }
        }
    });
    address
}

#[test]
fn a_login_serves_its_own_pull_alone() {
    on_node(async |node| {
        let registry = Registry::start();
        registry.push("private", "1", &saying("private"));
        let name = format!("{}/private:1", token_gate(registry.address().to_owned()));
        let login = |password: &str| Some(Credentials::Password { username: "user".into(), password: password.into() });
        assert_eq!(node.pull_image(&name, login("secret")).await.unwrap().id, saying("private").id());
        assert!(node.pull_image(&name, login("wrong")).await.is_err());
        assert!(node.pull_image(&name, None).await.is_err());
    });
}
