//! A SPDY/3.1 session, at either end.

mod frame;
mod headers;

use std::collections::HashMap;
use std::{io, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::{Mutex, mpsc};

pub use self::frame::Frame;
use self::frame::LARGEST_FRAME;
pub(crate) use self::headers::Headers;
pub use self::headers::{Packer, Unpacker};
use crate::channel::{Channel, Connection, Duplex, Outlet};

const MOST_STREAMS: usize = 4096;

pub(crate) struct Session {
    writer: Mutex<Writer>,
    feeds: parking_lot::Mutex<HashMap<u32, mpsc::Sender<Bytes>>>,
}

struct Writer {
    half: WriteHalf<Box<dyn Duplex>>,
    packer: Packer,
    /// Only clients open streams, and theirs are odd.
    next_id: u32,
}

/// The streams that the peer opens.
pub(crate) type Arrivals = mpsc::Receiver<(Headers, Channel)>;

impl Writer {
    async fn write(&mut self, frame: Frame) -> io::Result<()> {
        self.half.write_all(&frame.encode()).await?;
        self.half.flush().await
    }
}

impl Session {
    pub(crate) fn start(wire: Box<dyn Duplex>) -> io::Result<(Arc<Self>, Arrivals, Connection)> {
        let ((reader, half), (announce, arrivals)) = (tokio::io::split(wire), mpsc::channel(1));
        let writer = Mutex::new(Writer { half, packer: Packer::new()?, next_id: 1 });
        let session = Arc::new(Self { writer, feeds: Default::default() });
        let this = session.clone();
        let reading = tokio::spawn(async move {
            let _ = this.read(BufReader::new(reader), announce).await;
            this.feeds.lock().clear();
        });
        Ok((session.clone(), arrivals, Connection { outlet: session, reading }))
    }

    pub(crate) async fn open(self: &Arc<Self>, headers: &[(&str, &str)]) -> io::Result<Channel> {
        let mut writer = self.writer.lock().await;
        let (stream, headers) = (writer.next_id, writer.packer.pack(headers)?.into());
        writer.next_id += 2;
        let channel = self.register(stream).ok_or_else(|| io::Error::other("too many streams are open"))?;
        writer.write(Frame::Open { stream, headers }).await.map(|()| channel)
    }

    fn register(self: &Arc<Self>, stream: u32) -> Option<Channel> {
        let ((channel, feed), mut feeds) = (Channel::new(stream, self.clone()), self.feeds.lock());
        feeds.retain(|_, feed| !feed.is_closed());
        (feeds.len() < MOST_STREAMS).then(|| feeds.insert(stream, feed)).map(|_| channel)
    }

    async fn read(
        self: &Arc<Self>,
        mut reader: BufReader<ReadHalf<Box<dyn Duplex>>>,
        announce: mpsc::Sender<(Headers, Channel)>,
    ) -> io::Result<()> {
        let mut unpacker = Unpacker::default();
        loop {
            match Frame::read(&mut reader).await? {
                Frame::Data { stream, data, is_last } => {
                    let feed = self.feeds.lock().get(&stream).cloned();
                    if let Some(feed) = feed.filter(|_| !data.is_empty()) {
                        // What nobody reads any more is dropped.
                        let _ = feed.send(data).await;
                    }
                    if is_last {
                        self.feeds.lock().remove(&stream);
                    }
                }
                Frame::Open { stream, headers } => {
                    let (headers, mut writer) = (unpacker.unpack(&headers)?, self.writer.lock().await);
                    let Some(channel) = self.register(stream).filter(|_| !announce.is_closed()) else {
                        writer.write(Frame::Reset { stream }).await?;
                        continue;
                    };
                    let none = writer.packer.pack(&[])?.into();
                    writer.write(Frame::Reply { stream, headers: none }).await?;
                    drop(writer);
                    let _ = announce.send((headers, channel)).await;
                }
                // They say nothing that we need, but later blocks are compressed against them.
                Frame::Reply { headers, .. } => drop(unpacker.unpack(&headers)?),
                Frame::Reset { stream } => drop(self.feeds.lock().remove(&stream)),
                ping @ Frame::Ping(_) => {
                    // The writer may be waiting for the peer, and the peer for us to read.
                    if let Ok(mut writer) = self.writer.try_lock() {
                        writer.write(ping).await?;
                    }
                }
            }
        }
    }
}

#[async_trait]
impl Outlet for Session {
    async fn send(&self, stream: u32, data: &[u8]) -> io::Result<()> {
        for part in data.chunks(LARGEST_FRAME) {
            let frame = Frame::Data { stream, data: Bytes::copy_from_slice(part), is_last: false };
            self.writer.lock().await.write(frame).await?;
        }
        Ok(())
    }

    async fn close(&self, stream: u32) -> io::Result<()> {
        self.writer.lock().await.write(Frame::Data { stream, data: Bytes::new(), is_last: true }).await
    }

    async fn hang_up(&self) -> io::Result<()> {
        self.writer.lock().await.half.shutdown().await
    }
}
