//! `keelson join`: a node whose servers are elsewhere.

mod certificates;

use std::convert::Infallible;
use std::fs::{self, DirBuilder};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use keelson_api::core::v1::Node;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{ObjectKey, gates::Switch};
use keelson_auth::{Credentials, JoinToken, Replaceable};
use keelson_client::Caches;
use keelson_client::remote::{Connector, ServerUrl, Settings, Token};
use keelson_store::{DataFolder, Purpose, write_atomically};

use self::certificates::{Certificate, Use};
use crate::node_role::{self, MEMENTOS, Machine, Membership};
use crate::service::{Service, Tasks};
use crate::settings::HostSettings;

/// Every server's certificate has it, so a node may reach one by any address. No node's certificate can.
const SERVER_NAME: &str = "kubernetes.default.svc";
const MOST_ABSENT_SERVERS: usize = 2;
const FIRST_CONTACT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, clap::Args)]
pub struct JoinSettings {
    /// Any server of the cluster, such as https://192.0.2.1:6443. The node learns of the others.
    #[arg(long, env = "KEELSON_SERVER", value_name = "URL")]
    server: Option<ServerUrl>,

    /// From `keelson token create`. It is needed only while the node has no valid certificate.
    #[arg(long, env = "KEELSON_TOKEN", hide_env_values = true)]
    token: Option<String>,

    #[command(flatten)]
    pub host: HostSettings,
}

struct Joiner {
    server: ServerUrl,
    token: Option<JoinToken>,
    name: String,
    /// Holds the authority, the node's certificates, and the addresses of the servers.
    folder: PathBuf,
}

pub async fn serve(settings: &JoinSettings) -> anyhow::Result<Infallible> {
    let (host, gates) = (&settings.host, settings.host.gates()?);
    let server = settings.server.clone().context("--server must name a server, such as https://192.0.2.1:6443")?;
    let token =
        settings.token.as_deref().map(str::parse).transpose().map_err(|why| anyhow!("cannot use --token: {why}"))?;
    host.check_node().and_then(|_| host.node.check(&gates))?;
    let (machine, folder, mut tasks) = (Machine::claim()?, DataFolder::claim(&host.data_dir.path)?, Tasks::default());
    folder.require(Purpose::JoinedNode)?;
    let joiner = Joiner { server, token, name: host.node_name()?, folder: folder.path().join("node") };
    let (connector, identity) =
        joiner.connect().await.with_context(|| format!("cannot join {}", joiner.server.text))?;
    folder.dedicate(Purpose::JoinedNode)?;

    let (client, serving) = (connector.client("kubelet"), Arc::new(Replaceable::default()));
    let renewed = connector.clone();
    let install = move |new: &Credentials| renewed.set_identity(&new.joined()).map_err(anyhow::Error::msg);
    tasks.spawn(
        "the renewal of the node's certificate",
        joiner.certificate(Use::Client).keep(client.clone(), Some(identity), install),
    );
    if host.node.kubelet_port != 0 {
        let (certificate, shown) = (joiner.certificate(Use::Serving), serving.clone());
        let held = certificate.load()?.filter(certificates::is_valid);
        held.iter().try_for_each(|held| serving.replace(held))?;
        if held.is_none() || gates.is_on(Switch::RotateKubeletServerCertificate) {
            tasks.spawn(
                "the renewal of the node's serving certificate",
                certificate.keep(client.clone(), held, move |new| Ok(shown.replace(new)?)),
            );
        }
    }

    DirBuilder::new().recursive(true).mode(0o700).create(MEMENTOS).context(MEMENTOS)?;
    let caches = Caches::new(client.clone()).remembered_in(Path::new(MEMENTOS));
    joiner.follow_servers(&caches, connector.clone());
    let membership = Membership {
        agent: client.falling_back_on(caches.clone()),
        proxy: connector.client("kube-proxy"),
        caches,
        network: None,
        authority_pem: connector.authority_pem().into(),
        serving,
    };
    node_role::start(Service::Join(settings.clone().into()), gates, machine, folder.path(), membership, &mut tasks)
        .await?;
    Err(tasks.announce_and_supervise().await)
}

impl Joiner {
    fn certificate(&self, purpose: Use) -> Certificate {
        Certificate::new(&self.folder, &self.name, purpose)
    }

    fn connector(
        &self,
        authority_pem: &str,
        identity: Option<&Credentials>,
        token: Option<Token>,
    ) -> anyhow::Result<Connector> {
        let identity = identity.map(|own| own.joined().into_bytes());
        let settings = Settings::new(self.server.clone(), Some(SERVER_NAME), authority_pem, identity.as_deref(), token);
        let connector = Connector::new(settings.map_err(anyhow::Error::msg)?);
        let known = fs::read_to_string(self.folder.join("servers")).unwrap_or_default();
        connector.set_fallbacks(&Vec::from_iter(known.lines().flat_map(str::parse)));
        Ok(connector)
    }

    /// Needs no server once the node has a certificate.
    async fn connect(&self) -> anyhow::Result<(Connector, Credentials)> {
        let (certificate, authority_file) = (self.certificate(Use::Client), self.folder.join("ca.pem"));
        let held = certificate.load()?;
        let known = held.is_some().then(|| fs::read_to_string(&authority_file)).transpose();
        let known = known.with_context(|| format!("cannot read {}", authority_file.display()))?;
        if let Some((token, known)) = self.token.as_ref().zip(known.as_ref()) {
            ensure!(
                token.pins(known),
                "this node belongs to another cluster than the token; run `keelson reset`, and use a new --data-dir"
            );
        }
        if let Some((held, known)) = held.zip(known.as_ref()) {
            let connector = self.connector(known, Some(&held), None)?;
            if certificates::is_valid(&held) {
                return Ok((connector, held));
            }
            // It expired while this machine was off, and still serves to ask for the next.
            match certificate.request(&connector.client("kubelet")).await {
                Ok(renewed) => {
                    certificate.save(&renewed)?;
                    return Ok((self.connector(known, Some(&renewed), None)?, renewed));
                }
                Err(error) if self.token.is_none() => return Err(error),
                Err(_) => {}
            }
        }

        let token = self.token.as_ref().context("this node has no valid certificate, so it needs --token")?;
        let authority =
            known.clone().map_or_else(|| tokio::task::block_in_place(|| self.fetch_authority(token)), Ok)?;
        let as_joiner = self.connector(&authority, None, Some(Token::Given(token.bearer())))?;
        let identity = certificate.request(&as_joiner.client("kubelet")).await?;
        let connector = self.connector(&authority, Some(&identity), None)?;
        if known.is_none() {
            if connector.client("kubelet").get::<Node>("", &self.name).await.is_ok_and(|node| node.is_ready()) {
                bail!(
                    "it has a ready node called {} already; choose another name with --node-name, or delete that node",
                    self.name
                );
            }
            node_role::forget_cluster()?;
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            write_atomically(&authority_file, authority.as_bytes())?;
        }
        certificate.save(&identity)?;
        tracing::info!("joined the cluster at {} as {}", self.server.text, self.name);
        Ok((connector, identity))
    }

    fn fetch_authority(&self, token: &JoinToken) -> anyhow::Result<String> {
        let mut socket = Err(std::io::ErrorKind::NotFound.into());
        for address in (self.server.host.as_str(), self.server.port).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, FIRST_CONTACT));
        }
        let mut socket = socket?;
        socket.set_read_timeout(Some(FIRST_CONTACT))?;
        token.authority_shown_on(&mut socket)?.context("it is not a server of the cluster that made the token")
    }

    /// The endpoints of the Service `kubernetes` are the servers.
    fn follow_servers(&self, caches: &Caches, connector: Connector) {
        let (key, file) = (ObjectKey::new("default", "kubernetes"), self.folder.join("servers"));
        caches.of::<EndpointSlice>().on_change(move |_, new| {
            let Some(slice) = new.filter(|slice| slice.metadata.key() == key) else { return };
            let Some(port) = slice.ports.first().and_then(|port| u16::try_from(port.port?).ok()) else { return };
            let addresses = slice.endpoints.iter().flat_map(|own| &own.addresses).flat_map(|own| own.parse());
            let servers: Vec<_> = addresses.map(|address| SocketAddr::new(address, port)).collect();
            // While most servers are away the list is short, and those are the ones that will be back.
            let known = fs::read_to_string(&file).unwrap_or_default();
            let earlier = known.lines().flat_map(str::parse).filter(|own| !servers.contains(own));
            let all: Vec<SocketAddr> = servers.iter().copied().chain(earlier.take(MOST_ABSENT_SERVERS)).collect();
            connector.set_fallbacks(&all);
            let text: String = all.iter().map(|server| format!("{server}\n")).collect();
            if text != known
                && let Err(error) = write_atomically(&file, text.as_bytes())
            {
                tracing::warn!("cannot write {}: {error}", file.display());
            }
        });
    }
}
