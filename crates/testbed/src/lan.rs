//! Several hosts on one link. The test's own host is the switch, and stands for the world outside.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::Command;

use crate::host::inside_host;
use crate::{Host, run};

pub struct Lan(());

fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script]));
}

impl Lan {
    /// The number of the test's own host.
    pub const OUTSIDE: u8 = 254;

    pub fn address(number: u8) -> Ipv4Addr {
        Ipv4Addr::new(192, 168, 77, number)
    }

    pub fn address_v6(number: u8) -> Ipv6Addr {
        Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, number.into())
    }

    pub fn start() -> Self {
        assert!(inside_host(), "a LAN is made inside in_host");
        let (v4, v6) = (Self::address(Self::OUTSIDE), Self::address_v6(Self::OUTSIDE));
        // A bridge without an address of its own takes that of a port, which changes as hosts come and go.
        shell(&format!(
            "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
            ip link add lan address 02:00:00:00:00:fe type bridge mcast_snooping 0
            ip address add {v4}/24 dev lan; ip address add {v6}/64 dev lan nodad; ip link set lan up"
        ));
        Self(())
    }

    /// It is called `node-NUMBER`, and its default routes lead to the test's own host, which forwards nothing.
    pub fn add(&self, number: u8) -> Host {
        let host = Host::start_as(&format!("node-{number}"), Self::address(number));
        let (pid, own) = (host.init_pid, std::process::id());
        shell(&format!(
            "nsenter --net --target {pid} ip link set eth0-peer down name port{number} netns {own}
            ip link set port{number} master lan up"
        ));
        let (own, v4, v6) = (Self::address_v6(number), Self::address(Self::OUTSIDE), Self::address_v6(Self::OUTSIDE));
        host.shell(&format!(
            "ip address add {own}/64 dev eth0 nodad; ip route add default via {v4}; ip route add default via {v6}"
        ));
        host
    }

    /// Its packets vanish, and its link stays up.
    pub fn cut(&self, number: u8) {
        shell(&format!("ip link set port{number} nomaster"));
    }

    pub fn mend(&self, number: u8) {
        shell(&format!("ip link set port{number} master lan"));
    }
}
