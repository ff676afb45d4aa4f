//! Talks to one member of an etcd cluster at a time, and to the next when that fails.

use std::time::Duration;

use keelson_grpc::{Answers, Code, Peer, Status};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::EtcdSettings;
use super::messages::{RANGE, RangeRequest, RangeResponse, TXN, TxnRequest, TxnResponse};
use super::messages::{WATCH, WatchCreate, WatchRequest, WatchResponse};
use crate::StoreError;

/// For one member to answer a small read.
pub const ONE_READ: Duration = Duration::from_secs(2);
pub const ONE_PAGE: Duration = Duration::from_secs(15);
const ONE_WRITE: Duration = Duration::from_secs(6);
/// Long enough to try the other members, and for them to elect a leader.
pub const PATIENCE: Duration = Duration::from_secs(8);
pub const PAUSE: Duration = Duration::from_millis(100);

pub struct Members {
    peers: Vec<(String, Peer)>,
    /// Counts up with each change of member.
    pub turn: watch::Sender<usize>,
}

impl Members {
    pub fn new(settings: &EtcdSettings) -> Result<Self, StoreError> {
        let peer = |url: &String| {
            let unusable = |why: Status| StoreError::Unsuitable(format!("cannot use etcd at {url}: {}", explain(&why)));
            // A member that is cut off from the others then refuses at once, and ends its watches.
            Ok((
                url.clone(),
                Peer::across_network(url, &settings.trust).map_err(unusable)?.with_header("hasleader", "true"),
            ))
        };
        let peers: Vec<_> = settings.servers.iter().map(peer).collect::<Result<_, StoreError>>()?;
        if peers.is_empty() {
            return Err(StoreError::Unsuitable("no etcd server is named".into()));
        }
        Ok(Self { peers, turn: watch::Sender::new(0) })
    }

    pub fn current(&self) -> usize {
        *self.turn.borrow()
    }

    /// Moves on, unless somebody else has since `turn`.
    pub fn leave(&self, turn: usize) {
        self.turn.send_if_modified(|own| (*own == turn).then(|| *own += 1).is_some());
    }

    pub fn failure(&self, turn: usize, status: &Status) -> StoreError {
        let why = format!("{}: {}", self.peers[turn % self.peers.len()].0, explain(status));
        match status.code() {
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown | Code::Internal => {
                self.leave(turn);
                StoreError::Unreachable(why)
            }
            // A member that is still a learner, or whose data is corrupt.
            Code::FailedPrecondition | Code::DataLoss => {
                self.leave(turn);
                StoreError::Unreachable(why)
            }
            _ => StoreError::Database(why),
        }
    }

    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        question: impl Message,
        patience: Duration,
    ) -> Result<A, StoreError> {
        let turn = self.current();
        let answer = self.peers[turn % self.peers.len()].1.call(method, question, patience).await;
        answer.map_err(|status| self.failure(turn, &status))
    }

    pub async fn read(&self, range: RangeRequest, one_attempt: Duration) -> Result<RangeResponse, StoreError> {
        let began = Instant::now();
        loop {
            match self.call(RANGE, range.clone(), one_attempt).await {
                Err(StoreError::Unreachable(_)) if began.elapsed() < PATIENCE.max(one_attempt * 2) => {
                    sleep(PAUSE).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Gives the revision, or nothing if the comparison failed. It is never sent twice: the first may have been made.
    pub async fn write(&self, transaction: TxnRequest) -> Result<Option<u64>, StoreError> {
        let answer: TxnResponse = self.call(TXN, transaction, ONE_WRITE).await?;
        Ok(answer.header.filter(|_| answer.succeeded).map(|header| header.revision))
    }

    pub async fn watch(&self, turn: usize, create: WatchCreate) -> Result<Answers<WatchResponse>, StoreError> {
        let answers = self.peers[turn % self.peers.len()].1.follow(WATCH, WatchRequest { create: Some(create) }).await;
        answers.map_err(|status| self.failure(turn, &status))
    }
}

fn explain(status: &Status) -> String {
    let deepest = std::iter::successors(std::error::Error::source(status), |cause| (*cause).source()).last();
    deepest.map_or_else(|| status.message().into(), ToString::to_string)
}
