//! The two ways in which a plugin makes itself known: it calls our socket, or puts one of its own where we look.

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io, sync::Arc, time::Duration};

use keelson_grpc::{Peer, Status, decode, reply};
use tokio::net::UnixListener;

use super::messages::{Nothing, Outcome, PluginInfo, Registration};
use super::{KNOWN, PATIENCE, Plugins};
use crate::Changes;
use crate::agent::Context;

const FOLDER: &str = "/var/lib/kubelet/device-plugins";
const SOCKET: &str = "/var/lib/kubelet/device-plugins/kubelet.sock";
const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";
const VERSION: &str = "v1beta1";
/// A socket exists a moment before it is served.
const PAUSES_IN_MILLISECONDS: [u64; 5] = [0, 50, 250, 1000, 5000];

/// Each with what tells it from an earlier one of its name.
fn sockets_in(folder: &str) -> BTreeSet<(PathBuf, i64, i64)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let facts = entries
        .filter_map(|entry| Some((entry.path(), entry.metadata().ok().filter(|own| own.file_type().is_socket())?)));
    facts.map(|(path, facts)| (path, facts.mtime(), facts.mtime_nsec())).collect()
}

fn is_anothers() -> bool {
    std::os::unix::net::UnixStream::connect(SOCKET).is_ok()
}

/// Leaves what other programs have there.
pub fn remove_files() {
    if !is_anothers() {
        let _ = ([SOCKET, KNOWN].map(fs::remove_file), [FOLDER, REGISTRY].map(fs::remove_dir));
    }
}

impl Plugins {
    pub(crate) async fn run(self: Arc<Self>, context: Arc<Context>) {
        if let Err(error) = self.listen(context).await {
            tracing::warn!("plugins cannot register: {error}");
        }
    }

    async fn listen(self: Arc<Self>, context: Arc<Context>) -> io::Result<()> {
        if is_anothers() {
            return Err(io::Error::other(format!("a kubelet listens at {SOCKET}")));
        }
        [FOLDER, REGISTRY]
            .iter()
            .try_for_each(|folder| fs::DirBuilder::new().recursive(true).mode(0o750).create(folder))?;
        // Plugins register again when their socket is taken away.
        sockets_in(FOLDER).into_iter().try_for_each(|(path, ..)| fs::remove_file(path))?;
        let (listener, mut changes) = (UnixListener::bind(SOCKET)?, Changes::in_folder(REGISTRY.as_ref())?);
        let mut known = BTreeSet::new();
        loop {
            let present = sockets_in(REGISTRY);
            known.difference(&present).for_each(|(path, ..): &(PathBuf, _, _)| context.storage.deregister(path));
            present
                .difference(&known)
                .for_each(|(path, ..)| drop(tokio::spawn(self.clone().greet(path.clone(), context.clone()))));
            known = present;
            tokio::select! {
                () = changes.next() => {}
                accepted = listener.accept() => {
                    let this = self.clone();
                    let answer = move |_: &str, question| this.register(decode(question)?).map(|()| reply(Nothing {}));
                    tokio::spawn(keelson_grpc::serve(accepted?.0, Arc::new(answer)));
                }
            }
        }
    }

    fn register(
        self: &Arc<Self>,
        Registration { version, endpoint, resource_name }: Registration,
    ) -> Result<(), Status> {
        match Path::new(&endpoint).file_name().filter(|_| version == VERSION) {
            Some(file) => self.adopt(&resource_name, &Path::new(FOLDER).join(file)),
            None => Err(Status::invalid_argument(format!("name a socket, and the version {VERSION}"))),
        }
    }

    async fn greet(self: Arc<Self>, socket: PathBuf, context: Arc<Context>) {
        let mut failure = String::new();
        for pause in PAUSES_IN_MILLISECONDS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let Err(status) = self.ask(&socket, &context).await else { return };
            failure = status.message().into();
        }
        tracing::warn!("cannot register the plugin at {}: {failure}", socket.display());
    }

    async fn ask(self: &Arc<Self>, socket: &Path, context: &Context) -> Result<(), Status> {
        let peer = Peer::at_socket(socket)?;
        let info: PluginInfo = peer.call("/pluginregistration.Registration/GetInfo", Nothing {}, PATIENCE).await?;
        let endpoint = if info.endpoint.is_empty() { socket } else { info.endpoint.as_ref() };
        let speaks = |wanted: fn(&str) -> bool| info.versions.iter().any(|version| wanted(version));
        let adopted = match info.kind.as_str() {
            "DevicePlugin" if speaks(|own| own == VERSION) => self.adopt(&info.name, endpoint),
            "CSIPlugin" if speaks(|own| own.trim_start_matches('v').starts_with("1.")) => {
                let registered = context.storage.register(&info.name, endpoint, socket).await;
                context.wake_users_of_storage();
                registered.map_err(|error| Status::failed_precondition(error.to_string()))
            }
            kind => Err(Status::unimplemented(format!(
                "only device plugins of {VERSION} and drivers of CSI 1 are supported, and not this {kind}"
            ))),
        };
        let error = adopted.as_ref().err().map(|status| status.message().to_owned()).unwrap_or_default();
        let outcome = Outcome { is_registered: adopted.is_ok(), error };
        peer.call("/pluginregistration.Registration/NotifyRegistrationStatus", outcome, PATIENCE)
            .await
            .map(|Nothing {}| ())
    }
}
