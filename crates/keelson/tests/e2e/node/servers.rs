//! Real servers, pulled from a registry, under the restricted level of Pod Security.

use keelson_testbed::{Layer, Registry, debian_package};

use super::*;

const NGINX: [&str; 1] = ["nginx"];
const REDIS: [&str; 4] = ["redis-tools", "libjemalloc2", "liblzf1", "libatomic1"];
const NGINX_CONFIG: &str = "daemon off; pid /tmp/pid; error_log /dev/stderr; events {}
http { access_log /dev/stdout; client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
       server { listen 8080; return 200 'from nginx'; } }";

#[test]
fn nginx_and_redis_run_restricted() {
    NGINX.iter().chain(&REDIS).for_each(|package| drop(debian_package(package)));
    with_node(&[], |node| {
        let registry = Registry::start();
        let nginx = TestImage::busybox().program("usr/sbin/nginx", &NGINX).layer(Layer::default().file(
            "etc/nginx/nginx.conf",
            0o644,
            NGINX_CONFIG,
        ));
        // One program is the server and its checkers, by the name that it is called.
        let redis =
            TestImage::busybox().program("usr/bin/redis-check-rdb", &REDIS).program("usr/bin/redis-cli", &REDIS);
        let redis = redis.layer(Layer::default().symlink("usr/bin/redis-server", "redis-check-rdb"));
        node.kubectl(&["label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"]);
        let confined = "securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}, volumes: [{name: v, emptyDir: {}}]";
        let start = |name: &str, image: &TestImage, command: &str, port: u16| {
            let more = format!(
                "image: '{}', command: [{command}], readinessProbe: {{tcpSocket: {{port: {port}}}}}, volumeMounts: [{{name: v, mountPath: /tmp}}],
                 securityContext: {{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {{drop: [ALL]}}}}",
                registry.push(name, "1", image)
            );
            node.run(name, &idle(&more), confined)["status"]["podIP"].take()
        };
        let web = start("nginx", &nginx, "nginx, -e, stderr, -g, 'worker_processes 2;'", 8080);
        start("redis", &redis, "redis-server, --dir, /tmp", 6379);
        let script =
            format!("wget -qO- {web}:8080 | redis-cli -x set page; redis-cli save; redis-cli get page; ls /tmp");
        assert_eq!(node.exec("redis", &script), "OK\nOK\nfrom nginx\ndump.rdb\n");
        node.wait_for_log("nginx", "GET / HTTP");
    });
}
