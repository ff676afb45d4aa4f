//! Several servers on one etcd cluster.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use keelson_testbed::Daemon;

use super::*;
use crate::harness::refusal;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

/// The flags of a server that prefers the member at this place.
fn etcd_flags(etcd: &EtcdCluster, place: usize) -> Vec<String> {
    let (mut urls, files) = (etcd.urls(), ["cafile", "certfile", "keyfile"].into_iter().zip(etcd.files()));
    urls.rotate_left(place);
    files
        .map(|(flag, file)| format!("--etcd-{flag}={}", file.display()))
        .chain([format!("--etcd-servers={}", urls.join(","))])
        .collect()
}

fn with_words(flags: &[String], more: &[&str], act: impl FnOnce(&[&str])) {
    act(&Vec::from_iter(flags.iter().map(String::as_str).chain(more.iter().copied())));
}

fn start_member(machine: &mut Machine, etcd: &EtcdCluster) {
    machine.others.push(Daemon::start(&machine.host, "etcd", &etcd.member(Lan::address(machine.number))));
}

fn share_keys(from: &Machine, to: &Machine) {
    run(&mut to.command(&["image", "list"], &[]));
    to.host.shell(&format!("cp -a {} {}", from.path("data/keys").display(), to.path("data").display()));
}

/// Each runs beside a member of etcd.
pub fn three_servers(lan: &Lan, extra_flags: &[&str]) -> (EtcdCluster, Vec<Machine>) {
    let etcd = EtcdCluster::new(&[1, 2, 3].map(Lan::address));
    let mut machines = Vec::from([1, 2, 3].map(|number| Machine::new(lan, number)));
    machines.iter_mut().for_each(|machine| start_member(machine, &etcd));
    wait_until("etcd to listen", || (1..=3).all(|number| TcpStream::connect((Lan::address(number), 2379)).is_ok()));
    let more = [&["--store=etcd", "--roles=api,controllers,scheduler"], extra_flags].concat();
    with_words(&etcd_flags(&etcd, 0), &more, |flags| machines[0].up(flags));
    for place in [1, 2] {
        share_keys(&machines[0], &machines[place]);
        with_words(&etcd_flags(&etcd, place), &more, |flags| machines[place].launch("up", flags));
    }
    machines.iter_mut().for_each(Machine::wait_for_api);
    (etcd, machines)
}

/// Those, and `node-4` and `node-5`, which have joined through the first two.
fn with_three_servers(test: impl FnOnce(&mut Fleet)) {
    on_a_lan(|lan| {
        let (_etcd, mut machines) = three_servers(&lan, &[]);
        for (number, through) in [(4, 0), (5, 1)] {
            let mut node = Machine::new(&lan, number);
            node.join(&machines[through].url(), &machines[2].token(&[]));
            machines.push(node);
        }
        let mut fleet = Fleet { api: machines[0].api(), lan, machines };
        [4, 5].iter().for_each(|&number| fleet.wait_for_node(number, "True"));
        wait_for_servers(&fleet.api, &[1, 2, 3]);
        test(&mut fleet);
    });
}

#[track_caller]
fn wait_for_servers(api: &Api, numbers: &[u8]) {
    let wanted: Value = numbers.iter().map(|&number| json!({"ip": Lan::address(number)})).collect();
    let listed = || {
        api.call("GET", "/api/v1/namespaces/default/endpoints/kubernetes", None).1["subsets"][0]["addresses"].clone()
    };
    wait_until(&format!("the servers {numbers:?}"), || listed() == wanted);
}

fn leader(api: &Api) -> Option<u8> {
    let lease = api.call("GET", &format!("{LEASES}/kube-controller-manager"), None).1;
    lease["spec"]["holderIdentity"].as_str()?.split('-').nth(1)?.parse().ok()
}

#[test]
fn every_server_reads_the_latest_and_allocations_never_collide() {
    with_three_servers(|fleet| {
        let apis = [0, 1, 2].map(|place| fleet.machines[place].api());
        let path = format!("{CONFIG_MAPS}/counter");
        apis[0].create(CONFIG_MAPS, named("counter"));
        let mut events = apis[2].watch(&format!("{CONFIG_MAPS}?watch=1&fieldSelector=metadata.name=counter")).skip(1);
        for round in 0..60 {
            let written = patch(&apis[round % 3], &path, json!({"data": {"round": round.to_string()}}));
            assert_eq!(apis[(round + 1) % 3].get(&path), written);
            assert_eq!(events.next().unwrap()["object"], written);
        }

        // All want the same address and port in each round, and then one of any.
        let contend = |api: &Api| {
            let create = |spec: Value| {
                api.call("POST", SERVICES, Some(json!({"metadata": {"generateName": "s-"}, "spec": spec}))).0
            };
            let round = |number: u16| {
                assert_eq!(create(json!({"type": "NodePort", "ports": [{"port": 80}]})), 201);
                let ports = json!([{"port": 80, "nodePort": 30_001 + number}]);
                create(json!({"type": "NodePort", "clusterIP": format!("10.43.0.{}", 100 + number), "ports": ports}))
                    == 201
            };
            (0..20).filter(|&number| round(number)).count()
        };
        let won: usize = std::thread::scope(|scope| {
            apis.each_ref().map(|api| scope.spawn(|| contend(api))).map(|own| own.join().unwrap()).iter().sum()
        });
        let services = apis[1].get(&format!("{SERVICES}?fieldSelector=spec.type=NodePort"));
        let distinct = |pointer: &str| {
            items(&services["items"])
                .iter()
                .map(|own| own.pointer(pointer).unwrap().to_string())
                .collect::<BTreeSet<_>>()
                .len()
        };
        assert_eq!((won, distinct("/spec/clusterIP"), distinct("/spec/ports/0/nodePort")), (20, 80, 80));
    });
}

/// While every server takes writes and a rollout is under way, the leader's machine suffers `fault`, and is then mended.
fn survives(fault: fn(&mut Fleet, u8), mend: fn(&mut Fleet, u8)) {
    with_three_servers(|fleet| {
        let apis = [0, 1, 2].map(|place| fleet.machines[place].api());
        fleet.deploy("web", 4, echo_spec("", ""));
        let path = format!("{DEPLOYMENTS}/web");
        wait_until("the first version", || has_rolled_out(&apis[0], "web"));
        let victim = leader(&apis[0]).unwrap();
        let survivors = Vec::from_iter((1..=3).filter(|&number| number != victim));
        let witness = &apis[usize::from(survivors[0]) - 1];

        let (acknowledged, is_over) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
        let write = |api: &Api| {
            while !is_over.load(Ordering::Relaxed) {
                let request =
                    api.request("POST", CONFIG_MAPS).header("content-type", JSON).timeout(Duration::from_secs(10));
                let answer = request.body(json!({"metadata": {"generateName": "w-"}}).to_string()).send();
                let made = answer.and_then(Response::error_for_status).and_then(Response::bytes);
                acknowledged
                    .lock()
                    .unwrap()
                    .extend(made.map(|bytes| name(&serde_json::from_slice(&bytes).unwrap()).to_owned()));
                std::thread::sleep(Duration::from_millis(50));
            }
        };
        let count = || acknowledged.lock().unwrap().len();
        std::thread::scope(|scope| {
            let _ = apis.each_ref().map(|api| scope.spawn(|| write(api)));
            let story = scope.spawn(|| {
                let template = json!({"metadata": {"annotations": {"version": "2"}}});
                let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
                patch(
                    witness,
                    &path,
                    json!({"spec": {"minReadySeconds": 2, "strategy": strategy, "template": template}}),
                );
                wait_until("the rollout to begin", || witness.get(&path)["status"]["replicas"] == 5 && count() > 20);
                fault(fleet, victim);
                let before = count();
                wait_until("another leader", || leader(witness).is_some_and(|own| own != victim));
                wait_until("the rollout", || has_rolled_out(witness, "web") && count() > before + 20);
                wait_for_servers(witness, &survivors);
            });
            let outcome = story.join();
            is_over.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        mend(fleet, victim);
        wait_for_servers(witness, &[1, 2, 3]);
        for machine in &fleet.machines[..3] {
            let stored = machine.api().get(CONFIG_MAPS);
            let stored: BTreeSet<String> = names(&stored).into_iter().map(String::from).collect();
            assert_eq!(&*acknowledged.lock().unwrap() - &stored, BTreeSet::new());
        }
        fleet.api = witness.clone();
        [4, 5].iter().for_each(|&node| drop(fleet.echo(&format!("last-{node}"), node)));
        assert!(!witness.get("/api/v1/events").to_string().contains("NodeNotReady"));
    });
}

#[test]
fn killing_a_server_and_its_etcd_member_loses_nothing() {
    fn daemons(fleet: &mut Fleet, number: u8) -> impl Iterator<Item = &mut Daemon> {
        let machine = fleet.machine(number);
        machine.others.iter_mut().chain(&mut machine.keelson)
    }
    survives(
        |fleet, victim| daemons(fleet, victim).for_each(Daemon::kill),
        |fleet, victim| daemons(fleet, victim).for_each(Daemon::restart),
    );
}

#[test]
fn partitioning_a_server_and_its_etcd_member_loses_nothing() {
    survives(
        |fleet, victim| fleet.lan.cut(victim),
        |fleet, victim| {
            let machine = fleet.machine(victim);
            assert!(machine.daemon().log().contains("no longer leads as kube-controller-manager"));
            let own = Api::from_kubeconfig(&machine.path("data/kubeconfig"));
            assert_eq!(
                machine.host.in_network(|| own.connect_as(Some(&own.credentials)).call("GET", CONFIG_MAPS, None).0),
                503
            );
            fleet.lan.mend(victim);
        },
    );
}

#[test]
fn one_command_moves_a_running_cluster_to_etcd_where_a_second_server_joins_it() {
    with_fleet(2, &[], |fleet| {
        let (etcd, secret) = (EtcdCluster::new(&[Lan::address(1)]), "/api/v1/namespaces/default/secrets");
        fleet.api.create(secret, json!({"metadata": {"name": "kept"}, "stringData": {"word": "plain"}}));
        let pods = [1, 2].map(|node| fleet.echo(&format!("web-{node}"), node));
        let (flags, first) = (etcd_flags(&etcd, 0), fleet.machine(1));
        start_member(first, &etcd);
        with_words(&flags, &[], |flags| {
            assert!(refusal(&mut first.command(&["migrate"], flags)).contains("another Keelson"))
        });
        first.daemon().kill();
        with_words(&flags, &["--store=etcd"], |flags| {
            assert!(refusal(&mut first.command(&["up"], flags)).contains("keelson migrate"))
        });
        with_words(&flags, &[], |flags| assert!(run(&mut first.command(&["migrate"], flags)).starts_with("moved ")));
        assert!(refusal(&mut first.command(&["up"], &[])).contains("--store etcd"));
        with_words(&flags, &["--store=etcd"], |flags| first.up(flags));

        let mut second = Machine::new(&fleet.lan, 3);
        with_words(&flags, &["--store=etcd"], |flags| {
            assert!(refusal(&mut second.command(&["up"], flags)).contains("other keys"))
        });
        share_keys(&fleet.machines[0], &second);
        with_words(&flags, &["--store=etcd"], |flags| second.up(flags));
        fleet.api = second.api();
        fleet.machines.insert(0, second);
        assert_eq!(fleet.api.get(&format!("{secret}/kept"))["data"]["word"], BASE64.encode("plain"));
        fleet.echo("late", 2);
        for before in &pods {
            let after = fleet.pod(name(before));
            assert!(revision(&after) > revision(before) && after["status"] == before["status"], "{after}");
            assert_eq!(
                fleet.answer_from(name(before), &format!("TCP:{}:8080", address_of(&fleet.pod("late")))).pod,
                "late"
            );
        }
    });
}

#[test]
fn every_server_tells_the_same_history_and_a_snapshot_of_etcd_restores() {
    on_a_lan(|lan| {
        let ((etcd, machines), path) = (three_servers(&lan, &[]), format!("{CONFIG_MAPS}/c"));
        let secret = machines[0]
            .api()
            .create("/api/v1/namespaces/default/secrets", json!({"metadata": {"name": "s"}, "stringData": {"a": "b"}}));
        machines[0].api().create(CONFIG_MAPS, named("c"));
        patch(&machines[1].api(), &path, json!({"data": {"a": "b"}}));
        machines[2].api().must("DELETE", &path, None);
        let [first, second] = [0, 1].map(|place| machines[place].api().get(&format!("/keelson/v1/history{path}")));
        let changes =
            Vec::from_iter(items(&first["changes"]).iter().map(|own| [text(&own["action"]), text(&own["author"])]));
        assert_eq!(
            (changes, &first),
            (vec![["deleted", "admin"], ["changed", "admin"], ["created", "admin"]], &second)
        );

        let (mut fresh, file) = (Machine::new(&lan, 4), machines[0].path("snapshot").display().to_string());
        with_words(&etcd_flags(&etcd, 0), &[], |flags| {
            drop(run(&mut machines[0].command(&["snapshot", "save", &file], flags)))
        });
        run(&mut fresh.command(&["snapshot", "restore", &file], &[]));
        fresh.up(&["--roles=api"]);
        assert_eq!(fresh.api().get("/api/v1/namespaces/default/secrets/s")["data"], secret["data"]);
    });
}
