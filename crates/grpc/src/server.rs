//! Answers calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{Ready, ready};
use futures_util::stream::{self, BoxStream, StreamExt};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::{Request, Response, Status, server::Grpc};

use crate::codec::Raw;

/// The messages of an answer. Most have one.
pub type Replies = BoxStream<'static, Result<Bytes, Status>>;
type Handler = Arc<dyn Fn(&str, Bytes) -> Result<Replies, Status> + Send + Sync>;

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Status> {
    M::decode(bytes).map_err(|error| Status::internal(error.to_string()))
}

pub fn reply(message: impl Message) -> Replies {
    stream::iter([Ok(message.encode_to_vec().into())]).boxed()
}

/// Serves one connection. The handler gets the method and its question.
pub async fn serve(connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, handler: Handler) {
    let service = service_fn(move |request: http::Request<Incoming>| {
        let call = Call { method: request.uri().path().into(), handler: handler.clone() };
        async move { Ok::<_, Infallible>(Grpc::new(Raw).server_streaming(call, request).await) }
    });
    // Its failure is the caller's to notice.
    let _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(connection), service).await;
}

struct Call {
    method: String,
    handler: Handler,
}

impl tower_service::Service<Request<Bytes>> for Call {
    type Response = Response<Replies>;
    type Error = Status;
    type Future = Ready<Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        ready((self.handler)(&self.method, request.into_inner()).map(Response::new))
    }
}
