//! Calls to a server.

use std::{marker::PhantomData, path::Path, time::Duration};

use bytes::Bytes;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming, client::Grpc};

use crate::{codec::Raw, decode};

const LARGEST_ANSWER: usize = 16 << 20;

/// It connects at the first call, and again after losing its connection.
#[derive(Clone)]
pub struct Peer(Channel);

pub struct Answers<A>(Streaming<Bytes>, PhantomData<A>);

impl Peer {
    pub fn at_socket(path: &Path) -> Result<Self, Status> {
        Self::at(format!("unix://{}", path.display()))
    }

    pub fn at(url: String) -> Result<Self, Status> {
        let endpoint = Endpoint::from_shared(url).map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Self(endpoint.connect_lazy()))
    }

    /// `method` is `/package.Service/Method`.
    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        question: impl Message,
        patience: Duration,
    ) -> Result<A, Status> {
        decode(self.exchange(method, question.encode_to_vec(), patience).await?)
    }

    pub async fn follow<A>(&self, method: &str, question: impl Message) -> Result<Answers<A>, Status> {
        Ok(Answers(self.begin(method, question.encode_to_vec()).await?, PhantomData))
    }

    async fn exchange(&self, method: &str, question: Vec<u8>, patience: Duration) -> Result<Bytes, Status> {
        let exchange = async {
            let mut answers = self.begin(method, question).await?;
            let answer = answers.message().await?.ok_or_else(|| Status::internal("the server sent no answer"))?;
            answers.trailers().await.map(|_| answer)
        };
        let late = |_| Status::deadline_exceeded(format!("no answer within {patience:?}"));
        tokio::time::timeout(patience, Box::pin(exchange)).await.map_err(late)?
    }

    async fn begin(&self, method: &str, question: Vec<u8>) -> Result<Streaming<Bytes>, Status> {
        let path = PathAndQuery::try_from(method).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let mut client = Grpc::new(self.0.clone()).max_decoding_message_size(LARGEST_ANSWER);
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(client.server_streaming(Request::new(question.into()), path, Raw).await?.into_inner())
    }
}

impl<A: Message + Default> Answers<A> {
    pub async fn next(&mut self) -> Result<Option<A>, Status> {
        self.0.message().await?.map(decode).transpose()
    }
}
