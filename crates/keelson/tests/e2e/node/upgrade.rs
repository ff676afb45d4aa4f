//! Replacing the binary under running containers.

use std::os::unix::net::UnixDatagram;

use super::*;
use crate::harness::KEELSON;

#[test]
fn a_new_binary_takes_over_the_running_containers_and_tells_its_service_manager() {
    with_node(&[], |node| {
        const INSTALLED: &str = "/var/lib/keelson-binary";
        // Each is another file, with other bytes, as a package would put it there.
        let install = |version: u8| {
            shell(&format!(
                "cp {KEELSON} {INSTALLED}.new; echo {version} >>{INSTALLED}.new; mv {INSTALLED}.new {INSTALLED}"
            ))
        };
        install(1);
        node.program = vec![INSTALLED.into()];
        node.restart();
        let old = node.run("old", &[container("app", &format!("echo started; echo kept >/note; {IDLE}"), "")], "");
        install(2);
        let between = node.run("between", &idle(""), "");

        let (manager, mut told) = (UnixDatagram::bind("/run/notify").unwrap(), [0; 64]);
        node.environment.push(("NOTIFY_SOCKET", "/run/notify"));
        node.restart();
        let length = manager.recv(&mut told).unwrap();
        assert_eq!(&told[..length], b"READY=1\n");
        node.run("new", &idle(""), "");
        assert_eq!([node.exec("old", "cat /note"), node.logs("old", "")], ["kept\n", "started\n"]);
        assert_eq!([app(&node.pod("old")), app(&node.pod("between"))], [app(&old), app(&between)]);
        node.kubectl(&["delete", "pod", "old", "between"]);
    });
}
