//! One of the byte streams that share a connection.

use std::{io, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::{sync::mpsc, task::JoinHandle};

/// Neither protocol has flow control as Kubernetes uses it, so a channel that is this far behind holds up the others.
const BACKLOG: usize = 8;
const CHUNK_BYTES: usize = 32 << 10;
const FAREWELL: Duration = Duration::from_secs(5);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Duplex for T {}

/// The sending side of a connection.
#[async_trait]
pub(crate) trait Outlet: Send + Sync {
    async fn send(&self, channel: u32, data: &[u8]) -> io::Result<()>;
    async fn close(&self, channel: u32) -> io::Result<()>;
    async fn hang_up(&self) -> io::Result<()>;
}

pub struct Channel {
    pub input: Input,
    pub output: Output,
}

pub struct Input(mpsc::Receiver<Bytes>);

#[derive(Clone)]
pub struct Output {
    id: u32,
    outlet: Arc<dyn Outlet>,
}

impl Channel {
    /// Also gives the way to feed its input, which ends when that is dropped.
    pub(crate) fn new(id: u32, outlet: Arc<dyn Outlet>) -> (Self, mpsc::Sender<Bytes>) {
        let (feed, input) = mpsc::channel(BACKLOG);
        (Self { input: Input(input), output: Output { id, outlet } }, feed)
    }

    /// Joins it to a socket, until the socket has no more to say.
    pub async fn join(mut self, socket: impl AsyncRead + AsyncWrite + Send) -> io::Result<()> {
        let (reader, mut writer) = tokio::io::split(socket);
        let inward = async {
            // A server may stop reading and still answer.
            let _ = self.input.copy_to(&mut writer).await.and(writer.shutdown().await);
            std::future::pending().await
        };
        tokio::select! {
            done = self.output.copy_from(reader) => done,
            never = inward => never,
        }
    }
}

impl Input {
    pub async fn next(&mut self) -> Option<Bytes> {
        self.0.recv().await
    }

    pub async fn copy_to(&mut self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        while let Some(data) = self.next().await {
            writer.write_all(&data).await?;
        }
        Ok(())
    }

    pub(crate) async fn relay(&mut self, output: &Output) -> io::Result<()> {
        while let Some(data) = self.next().await {
            output.send(&data).await?;
        }
        Ok(())
    }

    /// For a channel that carries one short message.
    pub(crate) async fn message(&mut self) -> Vec<u8> {
        let mut whole = Vec::new();
        while let Some(data) = self.next().await {
            whole.extend(data);
            whole.truncate(CHUNK_BYTES);
        }
        whole
    }
}

impl Output {
    pub async fn send(&self, data: &[u8]) -> io::Result<()> {
        self.outlet.send(self.id, data).await
    }

    pub async fn copy_from(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(CHUNK_BYTES);
        while reader.read_buf(&mut buffer).await? > 0 {
            self.send(&buffer).await?;
            buffer.clear();
        }
        Ok(())
    }

    /// A peer that has left needs no notice.
    pub(crate) async fn close(&self) {
        let _ = self.outlet.close(self.id).await;
    }
}

/// The connection ends when this is dropped.
pub(crate) struct Connection {
    pub outlet: Arc<dyn Outlet>,
    pub reading: JoinHandle<()>,
}

impl Connection {
    /// Gives the work's result and ends the connection in good order, unless the peer leaves first.
    pub(crate) async fn carry<T>(mut self, work: impl Future<Output = T>) -> Option<T> {
        let result = tokio::select! {
            result = work => result,
            _ = &mut self.reading => return None,
        };
        // Closing with input unread would reset the connection, and the peer could lose the last of the output.
        if self.outlet.hang_up().await.is_ok() {
            let _ = tokio::time::timeout(FAREWELL, &mut self.reading).await;
        }
        Some(result)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.reading.abort();
    }
}
