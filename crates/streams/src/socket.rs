//! What Kubernetes carries in WebSocket messages: numbered channels, or another protocol.

use std::{io, sync::Arc};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use bytes::Bytes;
use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::{CloseFrame, coding::CloseCode};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::channel::{Channel, Connection, Duplex, Outlet};

const BUFFER_BYTES: usize = 32 << 10;
const LARGEST_MESSAGE: usize = 16 << 20;
/// In v5, this and a channel's number end that channel.
const CLOSE: u8 = 255;

pub(crate) type Socket = WebSocketStream<Box<dyn Duplex>>;

pub(crate) async fn accept(wire: Box<dyn Duplex>) -> Socket {
    let config = WebSocketConfig::default().read_buffer_size(BUFFER_BYTES).max_message_size(Some(LARGEST_MESSAGE));
    WebSocketStream::from_raw_socket(wire, Role::Server, Some(config)).await
}

pub(crate) fn farewell() -> Message {
    Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))
}

struct Sender {
    sink: Mutex<SplitSink<Socket, Message>>,
    in_base64: bool,
}

#[async_trait]
impl Outlet for Sender {
    async fn send(&self, channel: u32, data: &[u8]) -> io::Result<()> {
        let message = match self.in_base64 {
            true => Message::text(format!("{}{}", char::from(b'0' + channel as u8), BASE64.encode(data))),
            false => Message::binary([&[channel as u8], data].concat()),
        };
        self.sink.lock().await.send(message).await.map_err(io::Error::other)
    }

    /// Only clients can end one channel.
    async fn close(&self, _: u32) -> io::Result<()> {
        Ok(())
    }

    async fn hang_up(&self) -> io::Result<()> {
        self.sink.lock().await.send(farewell()).await.map_err(io::Error::other)
    }
}

/// Each message starts with the number of its channel. In base64 there is room for 78 of those.
pub(crate) fn channels(socket: Socket, count: u8, in_base64: bool) -> (Vec<Channel>, Connection) {
    let (sink, mut messages) = socket.split();
    let outlet = Arc::new(Sender { sink: Mutex::new(sink), in_base64 });
    let each = (0..count).map(|id| Channel::new(id.into(), outlet.clone()));
    let (channels, mut feeds): (Vec<_>, Vec<_>) = each.map(|(channel, feed)| (channel, Some(feed))).unzip();
    let reading = tokio::spawn(async move {
        while let Some(Ok(message)) = messages.next().await {
            let data = if message.is_binary() || message.is_text() { message.into_data() } else { continue };
            let (id, data) = match data[..] {
                [] | [_] => continue,
                [CLOSE, id] => {
                    feeds.get_mut(usize::from(id)).map(Option::take);
                    continue;
                }
                [id, ref text @ ..] if in_base64 => match BASE64.decode(text) {
                    Ok(data) => (id.wrapping_sub(b'0'), Bytes::from(data)),
                    Err(_) => return,
                },
                [id, ..] => (id, data.slice(1..)),
            };
            if let Some(Some(feed)) = feeds.get(usize::from(id)) {
                // What nobody reads any more is dropped.
                let _ = feed.send(data).await;
            }
        }
    });
    (channels, Connection { outlet, reading })
}

/// The bytes of the binary messages, as a connection of their own.
pub(crate) fn tunnel(socket: Socket) -> Box<dyn Duplex> {
    let ((mut sink, mut messages), (ours, theirs)) = (socket.split(), tokio::io::duplex(BUFFER_BYTES));
    let (mut reader, mut writer) = tokio::io::split(ours);
    let inward = async move {
        loop {
            if let Message::Binary(data) = messages.next().await?.ok()? {
                writer.write_all(&data).await.ok()?;
            }
        }
    };
    let outward = async move {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while reader.read_buf(&mut buffer).await.ok()? > 0 {
            sink.send(Message::binary(buffer.split_off(0))).await.ok()?;
        }
        sink.send(farewell()).await.ok()
    };
    tokio::spawn(async move {
        let _: Option<()> = tokio::select! {
            ended = inward => ended,
            ended = outward => ended,
        };
    });
    Box::new(theirs)
}
