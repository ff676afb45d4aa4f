//! More than a server with little memory can hold.

use std::io::Read;
use std::net::TcpStream;

use super::*;

/// Runs its arguments with 200 MiB, on either version of cgroups.
const CAPPED: &str = r#"cd /sys/fs/cgroup
    if [ -d memory ]; then mkdir memory/capped; cd memory/capped; echo 200M >memory.limit_in_bytes
    else echo +memory >cgroup.subtree_control; mkdir capped; cd capped; echo 200M >memory.max; fi
    echo 0 >cgroup.procs; exec "$0" "$@""#;

fn with_little_memory(test: impl FnOnce(&Api)) {
    with_cluster("api", &[], |cluster| {
        let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: most, maximum: most },
        )
        .unwrap();
        cluster.program.splice(..0, ["sh", "-ec", CAPPED].map(String::from));
        cluster.restart();
        test(&cluster.api);
        wait_until("room again", || cluster.api.call("POST", CONFIG_MAPS, Some(large("after"))).0 == 201);
        assert!(!cluster.log().contains("panic"));
    });
}

fn large(name: &str) -> Value {
    json!({"metadata": {"name": name}, "data": {"a": "x".repeat(1_000_000)}})
}

/// Opens requests and reads none of their answers, until one is refused or `most` are open.
fn hold(api: &Api, path: &str, most: usize, per_connection: usize) -> (Vec<Response>, Option<u16>) {
    let (mut held, mut connection) = (Vec::new(), api.clone());
    while held.len() < most {
        if held.len() % per_connection == 0 {
            connection = api.connect_with(Some(&api.credentials), &[]);
        }
        match connection.request("GET", path).send() {
            Ok(response) if response.status() != 200 => return (held, Some(response.status().as_u16())),
            Ok(response) => held.push(response),
            Err(_) => return (held, None),
        }
    }
    (held, Some(200))
}

#[test]
fn thousands_of_watches_bring_refusals_and_leave_room_for_other_requests() {
    with_little_memory(|api| {
        let (mut watches, refusal) = hold(api, &format!("{CONFIG_MAPS}?watch=1"), 50_000, 900);
        assert!(refusal == Some(429) && watches.len() > 2000, "{refusal:?} after {}", watches.len());
        api.create(CONFIG_MAPS, named("small"));
        let mut start = [0; 15];
        watches[0].read_exact(&mut start).unwrap();
        assert_eq!(&start, br#"{"type":"ADDED""#);
    });
}

#[test]
fn clients_that_read_nothing_are_broken_off() {
    with_little_memory(|api| {
        (0..20).for_each(|number| drop(api.create(CONFIG_MAPS, large(&format!("c{number}")))));
        for path in
            [CONFIG_MAPS.into(), format!("{CONFIG_MAPS}?watch=1&timeoutSeconds=20"), format!("{CONFIG_MAPS}/c1")]
        {
            let (held, refusal) = hold(api, &path, 400, 100);
            let mut answers = held.into_iter().rev();
            assert!(refusal != Some(200) || answers.any(|own| own.bytes().is_err()), "{path}");
            drop(answers);
            wait_until("room again", || {
                api.request("GET", CONFIG_MAPS).send().and_then(Response::bytes).is_ok_and(|all| all.len() > 20_000_000)
            });
        }
    });
}

#[test]
fn many_large_bodies_at_once_are_taken_in_turn_or_refused() {
    with_little_memory(|api| {
        let send_all = |bytes: usize| {
            let body = json!({"metadata": {"name": "a"}, "data": {"a": "x".repeat(bytes)}}).to_string();
            let one = || {
                let own = api.connect_with(Some(&api.credentials), &[]);
                own.request("POST", &format!("{CONFIG_MAPS}?dryRun=All"))
                    .body(body.clone())
                    .send()
                    .map(|own| own.status().as_u16())
            };
            std::thread::scope(|scope| {
                let senders = Vec::from_iter((0..100).map(|_| scope.spawn(one)));
                std::collections::BTreeSet::from_iter(senders.into_iter().flat_map(|own| own.join().unwrap()))
            })
        };
        assert_eq!(send_all(3_000_000), [422, 429].into());
        assert_eq!(send_all(4_000_000), [413].into());
    });
}

#[test]
fn connections_beyond_the_budget_are_closed_and_those_that_are_open_go_on() {
    with_little_memory(|api| {
        let mut silent = Vec::from_iter((0..700).map(|_| TcpStream::connect("127.0.0.1:6443").unwrap()));
        silent[699].set_nonblocking(true).unwrap();
        silent[0].set_nonblocking(true).unwrap();
        wait_until("the last to be closed", || silent[699].read(&mut [0]).is_ok());
        assert!(silent[0].read(&mut [0]).is_err(), "the first is still open");
        api.create(CONFIG_MAPS, named("small"));
    });
}
