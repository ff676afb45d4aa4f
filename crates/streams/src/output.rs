//! Output that goes one way over WebSocket, such as a log.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use http::{Response, request::Parts};
use tokio_tungstenite::tungstenite::Message;

use crate::{Upgrade, socket};

pub fn negotiate(head: &Parts) -> Result<(Response<()>, Upgrade), String> {
    Upgrade::negotiate(head, &[], &["binary.k8s.io", "base64.binary.k8s.io", ""])
}

pub async fn serve(upgrade: Upgrade, mut chunks: BoxStream<'static, io::Result<Bytes>>) -> io::Result<()> {
    let in_base64 = upgrade.is_in_base64();
    let (mut sink, messages) = socket::accept(upgrade.wire().await?).await.split();
    let sending = async {
        while let Some(chunk) = chunks.try_next().await? {
            let message = if in_base64 { Message::text(BASE64.encode(chunk)) } else { Message::binary(chunk) };
            sink.send(message).await.map_err(io::Error::other)?;
        }
        sink.send(socket::farewell()).await.map_err(io::Error::other)
    };
    tokio::select! {
        sent = sending => sent,
        // Reading answers pings, and notices that the client has left.
        _ = messages.try_for_each(async |_| Ok(())) => Ok(()),
    }
}
