//! `keelson token`.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use keelson_api::core::v1::Secret;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::rbac::v1::ClusterRoleBinding;
use keelson_api::{ByteString, Time, user::NODES};
use keelson_auth::JoinToken;
use keelson_client::{Client, Patch, remote::Connector};
use serde_json::json;

use crate::settings::{DataDir, period};

const JOINERS: &str = "system:bootstrappers:keelson";
/// Names, roles and groups. They are made with the first token, so that a cluster of one machine grants none of it.
const BINDINGS: [(&str, &str, &str); 4] = [
    ("keelson:node-bootstrap", "system:node-bootstrapper", JOINERS),
    ("keelson:node-first-certificate", "system:certificates.k8s.io:certificatesigningrequests:nodeclient", JOINERS),
    ("keelson:node-renewal", "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient", NODES),
    ("keelson:node-network", "system:keelson:node-network", NODES),
];

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print a new token for `keelson join`.
    Create {
        #[command(flatten)]
        data_dir: DataDir,

        /// An administrator's kubeconfig [default: the one in the data folder].
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,

        /// For how long nodes can join with it. 0 is for ever.
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = lifetime)]
        ttl: Duration,
    },
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    if text == "0" { Ok(Duration::ZERO) } else { period(text) }
}

pub async fn run(TokenCommand::Create { data_dir, kubeconfig, ttl }: TokenCommand) -> anyhow::Result<()> {
    let connector = Connector::load(&kubeconfig.unwrap_or_else(|| data_dir.path.join("kubeconfig")))?;
    let token = JoinToken::generate(connector.authority_pem())?;
    store(&connector.client("keelson"), &token, ttl).await.context("cannot make a token")?;
    println!("{token}");
    Ok(())
}

async fn store(client: &Client, token: &JoinToken, ttl: Duration) -> anyhow::Result<()> {
    for (name, role, group) in BINDINGS {
        let configuration = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": group}],
        });
        client
            .patch::<ClusterRoleBinding>(&ObjectMeta::named("", name), "", Patch::Apply { configuration, force: true })
            .await?;
    }
    let end = Time::now().plus_seconds(ttl.as_secs().try_into()?).to_string();
    let fields = [
        ("token-id", token.id.as_str()),
        ("token-secret", &token.secret),
        ("usage-bootstrap-authentication", "true"),
        ("auth-extra-groups", JOINERS),
    ];
    let fields = fields.into_iter().chain((!ttl.is_zero()).then_some(("expiration", &*end)));
    let secret = Secret {
        metadata: ObjectMeta::named("kube-system", &format!("bootstrap-token-{}", token.id)),
        type_: "bootstrap.kubernetes.io/token".into(),
        data: fields.map(|(key, value)| (key, ByteString(value.into()))).collect(),
        ..Secret::default()
    };
    Ok(client.create(secret).await.map(drop)?)
}
