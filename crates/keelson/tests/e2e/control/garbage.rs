use super::support::*;

fn owned_by(owners: &[&Value]) -> Value {
    let reference = |owner: &&Value| {
        let (meta, version, kind) = (&owner["metadata"], &owner["apiVersion"], &owner["kind"]);
        json!({"apiVersion": version, "kind": kind, "name": meta["name"], "uid": meta["uid"], "blockOwnerDeletion": true})
    };
    json!({"metadata": {"ownerReferences": owners.iter().map(reference).collect::<Vec<_>>()}})
}

fn secret(space: &Space, name: &str, owners: &[&Value]) -> Value {
    space.create("secrets", merged(json!({"metadata": {"name": name}}), owned_by(owners)))
}

#[test]
fn each_propagation_policy_holds_down_a_chain_of_owners() {
    with_nodes(&["a"], |space| {
        let create = |spec: Value| {
            space.create("deployments", workload("web", merged(json!({"replicas": 2}), spec)));
            space.await_status("deployments/web", json!({"availableReplicas": 2}));
        };
        let counts = || ["deployments", "replicasets", "pods"].map(|plural| space.list(plural).len());
        create(json!({}));
        space.kubectl("delete deployment/web");
        settles(counts, [0, 0, 0]);

        create(json!({"template": {"metadata": {"annotations": {HELD: ""}}}}));
        space.delete("deployments/web", "Foreground");
        space.await_images("");
        assert_eq!(counts(), [1, 1, 2]);
        space.names("pods").iter().for_each(|pod| space.let_go(pod));
        settles(counts, [0, 0, 0]);

        create(json!({}));
        for (plural, below, left) in [("deployments", "replicasets", [0, 1, 2]), ("replicasets", "pods", [0, 0, 2])] {
            space.kubectl(&format!("delete {plural} --all --cascade=orphan"));
            assert_eq!(counts(), left);
            assert!(space.list(below).iter().all(|object| object["metadata"]["ownerReferences"].is_null()));
        }
    });
}

#[test]
fn a_replication_controller_orphans_its_pods_or_waits_for_them() {
    with_nodes(&["a"], |space| {
        let mut controller = workload("web", json!({"replicas": 12}));
        controller["spec"]["selector"].take();
        for (propagation, left) in [("Orphan", 12), ("Foreground", 0)] {
            space.create("replicationcontrollers", controller.clone());
            space.await_status("replicationcontrollers/web", json!({"replicas": 12}));
            space.delete("replicationcontrollers/web", propagation);
            wait_until("the controller to go", || !space.exists("replicationcontrollers/web"));
            assert_eq!((space.list("pods").len(), space.pods().len()), (left, left));
        }
    });
}

#[test]
fn a_second_owner_saves_a_dependent_and_a_circle_blocks_nothing() {
    with_nodes(&[], |space| {
        let (going, staying) = (secret(space, "going", &[]), secret(space, "staying", &[]));
        secret(space, "only", &[&going]);
        secret(space, "shared", &[&going, &staying]);
        space.delete("secrets/going", "Foreground");
        settles(|| space.names("secrets"), ["shared", "staying"]);
        settles(
            || space.get("secrets/shared")["metadata"]["ownerReferences"].take(),
            owned_by(&[&staying])["metadata"]["ownerReferences"].take(),
        );

        let third = secret(space, "third", &[&space.get("secrets/shared")]);
        space.patch("secrets/staying", owned_by(&[&third]));
        space.delete("secrets/staying", "Foreground");
        settles(|| space.names("secrets").len(), 0);
        secret(space, "late", &[&going]);
        settles(|| space.names("secrets").len(), 0);
    });
}
