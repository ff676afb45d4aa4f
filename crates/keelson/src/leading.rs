//! Runs a role of which a cluster may have only one at a time.

use anyhow::anyhow;
use futures_util::future::BoxFuture;
use keelson_api::{Str, user::User};
use keelson_client::{Caches, Election};
use tokio::runtime::Runtime;

use crate::connection::Connection;
use crate::service::new_runtime;

pub type Work = Box<dyn Fn(Caches) -> BoxFuture<'static, anyhow::Result<()>> + Send>;

#[derive(Clone)]
pub struct Leading {
    pub connection: Connection,
    /// Those that the whole process shares.
    pub caches: Caches,
    /// Our name in elections. Without it there is nobody else to stand.
    pub instance: Option<Str>,
}

/// A term has a runtime and caches of its own, so that no task or handler of it outlives it.
struct Term(Option<Runtime>);

impl Drop for Term {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Leading {
    /// `name` is that of the Lease.
    pub async fn run(self, name: &'static str, work: Work) -> anyhow::Result<()> {
        let Some(instance) = self.instance else { return work(self.caches).await };
        let client = self.connection.client(User::authenticated(&format!("system:{name}"), &[]), name);
        let mut election = Election::new(client, name, instance);
        loop {
            election.win().await;
            tracing::info!("this process now leads as {name}");
            let runtime = new_runtime()?;
            let (running, _term) = (runtime.spawn(work(self.connection.new_caches())), Term(Some(runtime)));
            tokio::select! {
                () = election.hold() => tracing::warn!("this process no longer leads as {name}, and has stopped that work"),
                ended = running => return ended?.and(Err(anyhow!("{name} has stopped"))),
            }
        }
    }
}
