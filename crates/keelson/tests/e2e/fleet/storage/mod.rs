//! Claims and volumes.

mod claims;
mod csi;
mod driver;
mod faults;
mod local;

use super::*;

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const IDLE: &str = "trap 'exit 0' TERM; sleep 9999 & wait";

fn object(name: &str, rest: &str) -> Value {
    yaml(&format!("{{metadata: {{name: {name}}}, {rest}}}"))
}

/// It has `source` at `/data`.
fn with_volume(source: &str, container: &str, spec: &str) -> Value {
    let mut whole =
        echo_spec(&format!("command: [sh, -c, {}], volumeMounts: [{{name: v, mountPath: /data}}]", json!(IDLE)), spec);
    merge(&mut whole["containers"][0], container);
    merge(&mut whole, &format!("volumes: [{{name: v, {source}}}]"));
    whole
}

fn using(claim: &str, container: &str, spec: &str) -> Value {
    with_volume(&format!("persistentVolumeClaim: {{claimName: {claim}}}"), container, spec)
}

const AS_DEVICE: &str = "volumeMounts: [], volumeDevices: [{name: v, devicePath: /dev/disk}]";

impl Fleet {
    fn claim(&self, name: &str, size: &str, more: &str) {
        let mut claim = object(
            name,
            &format!("spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {size}}}}}}}"),
        );
        merge(&mut claim["spec"], more);
        self.api.create(CLAIMS, claim);
    }

    /// It is of the class `fixed` unless `more` says otherwise.
    fn volume(&self, name: &str, more: &str) {
        let mut volume =
            object(name, "spec: {storageClassName: fixed, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}}");
        merge(&mut volume["spec"], more);
        self.api.create(VOLUMES, volume);
    }

    fn schedule(&self, name: &str, spec: Value) {
        self.api.create(PODS, json!({"metadata": {"name": name}, "spec": spec}));
    }

    fn is_ready(&self, pod: &str) -> bool {
        condition(&self.api.call("GET", &format!("{PODS}/{pod}"), None).1, "Ready")["status"] == "True"
    }

    /// Gives the node that the scheduler chose.
    #[track_caller]
    fn place(&self, name: &str, spec: Value) -> String {
        self.schedule(name, spec);
        wait_until(&format!("pod {name}"), || self.is_ready(name));
        text(&self.pod(name)["spec"]["nodeName"]).into()
    }

    #[track_caller]
    fn remove(&self, path: &str) {
        self.api.must("DELETE", path, None);
        wait_until(&format!("{path} to go"), || self.api.call("GET", path, None).0 == 404);
    }

    #[track_caller]
    fn wait_for_event(&self, words: &str) {
        wait_until(&format!("an event that says {words:?}"), || {
            self.api.get("/api/v1/events").to_string().contains(words)
        });
    }

    fn grow(&self, claim: &str, size: &str) {
        patch(&self.api, &format!("{CLAIMS}/{claim}"), json!({"spec": {"resources": {"requests": {"storage": size}}}}));
    }

    #[track_caller]
    fn wait_for_size(&self, claim: &str, size: &str) {
        wait_until(&format!("{claim} to have {size}"), || {
            self.api.get(&format!("{CLAIMS}/{claim}"))["status"]["capacity"]["storage"] == size
        });
    }

    #[track_caller]
    fn wait_until_nothing_is_held(&self) {
        for machine in &self.machines {
            let status = || self.api.get(&format!("/api/v1/nodes/node-{}", machine.number))["status"].clone();
            wait_until("the node to hold nothing", || {
                ["volumesInUse", "volumesAttached"].iter().all(|list| status()[list].is_null())
            });
            let traces = format!(
                "grep -e globalmount -e kubernetes.io~csi /proc/self/mounts; find /var/lib/kubelet/plugins {} -mindepth 1; losetup -a | grep {}; true",
                machine.path("data/volumes/disks").display(),
                machine.host.temp_dir().display()
            );
            wait_until("no trace of a volume", || machine.host.shell(&format!("set +e; {traces}")).is_empty());
        }
    }
}
