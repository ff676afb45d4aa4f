//! Calls to a server.

use std::{marker::PhantomData, path::Path, time::Duration};

use bytes::Bytes;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status, Streaming, client::Grpc};

use crate::{codec::Raw, decode};

const LARGEST_ANSWER: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Go's servers hang up on a client that pings more often than they allow, which for etcd is every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// It connects at the first call, and again after losing its connection.
#[derive(Clone)]
pub struct Peer {
    channel: Channel,
    largest_answer: usize,
    header: Option<(&'static str, &'static str)>,
}

/// In PEM.
#[derive(Clone, Default)]
pub struct Trust {
    pub authorities: Vec<u8>,
    /// Our certificate and our key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub struct Answers<A>(Streaming<Bytes>, PhantomData<A>);

impl Peer {
    pub fn at_socket(path: &Path) -> Result<Self, Status> {
        Self::at(format!("unix://{}", path.display()))
    }

    pub fn at(url: String) -> Result<Self, Status> {
        let endpoint = Endpoint::from_shared(url).map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Self { channel: endpoint.connect_lazy(), largest_answer: LARGEST_ANSWER, header: None })
    }

    /// A trusted server on another machine, which may vanish without a word.
    pub fn across_network(url: &str, trust: &Trust) -> Result<Self, Status> {
        let build = || {
            let mut endpoint = Endpoint::from_shared(url.to_owned())?.connect_timeout(CONNECT_TIMEOUT);
            if endpoint.uri().scheme_str() == Some("https") {
                let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&trust.authorities));
                let tls = trust.identity.iter().fold(tls, |tls, (own, key)| tls.identity(Identity::from_pem(own, key)));
                endpoint = endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT))?;
            }
            Ok(endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_INTERVAL).connect_lazy())
        };
        let channel = build().map_err(|error: tonic::transport::Error| Status::from_error(error.into()))?;
        Ok(Self { channel, largest_answer: usize::MAX, header: None })
    }

    /// Sent with every call.
    pub fn with_header(self, name: &'static str, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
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
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(self.largest_answer);
        let mut request = Request::new(question.into());
        if let Some((name, value)) = self.header {
            request.metadata_mut().insert(name, MetadataValue::from_static(value));
        }
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(client.server_streaming(request, path, Raw).await?.into_inner())
    }
}

impl<A: Message + Default> Answers<A> {
    pub async fn next(&mut self) -> Result<Option<A>, Status> {
        self.0.message().await?.map(decode).transpose()
    }
}
