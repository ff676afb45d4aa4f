//! Asks the host's resolvers, and remembers their answers for a short while.
//!
//! We ask from the host's own network, so a stub on its loopback, such as systemd-resolved's, works as it is.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use hickory_proto::op::{Edns, Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::RData;
use parking_lot::Mutex;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use crate::stream;

/// What fits any path without fragments.
pub const LARGEST_DATAGRAM: u16 = 1232;
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_SERVERS: usize = 3;
const MOST_IN_FLIGHT: usize = 512;
const MOST_REMEMBERED: usize = 1024;
const LONGEST_MEMORY_SECONDS: u32 = 30;

pub struct Forwarder {
    resolver_file: PathBuf,
    own_address: IpAddr,
    /// The place in the file of the server that answered last.
    preferred: AtomicUsize,
    in_flight: Semaphore,
    remembered: Mutex<HashMap<Query, Remembered>>,
}

/// When an answer came, for how many seconds it holds, and its bytes.
type Remembered = (Instant, u32, Vec<u8>);

impl Forwarder {
    pub fn new(resolver_file: PathBuf, own_address: IpAddr) -> Self {
        let (preferred, in_flight) = (AtomicUsize::new(0), Semaphore::new(MOST_IN_FLIGHT));
        Self { resolver_file, own_address, preferred, in_flight, remembered: Mutex::default() }
    }

    pub async fn ask(&self, query: &Query) -> Option<Message> {
        if let Some(answer) = self.recall(query) {
            return Some(answer);
        }
        let _permit = self.in_flight.try_acquire().ok()?;
        // Read each time, since the host may have moved to another network.
        let text = tokio::fs::read_to_string(&self.resolver_file).await.unwrap_or_default();
        let servers: Vec<_> = servers(&text).filter(|server| *server != self.own_address).take(MOST_SERVERS).collect();
        let first = self.preferred.load(Ordering::Relaxed);
        for place in (0..servers.len()).map(|step| (first + step) % servers.len()) {
            match tokio::time::timeout(PATIENCE, exchange(SocketAddr::new(servers[place], 53), query)).await {
                Ok(Ok(answer))
                    if matches!(answer.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain) =>
                {
                    self.preferred.store(place, Ordering::Relaxed);
                    self.remember(query, &answer);
                    return Some(answer);
                }
                _ => tracing::debug!("the resolver {} has no answer to {query}", servers[place]),
            }
        }
        None
    }

    fn recall(&self, query: &Query) -> Option<Message> {
        let remembered = self.remembered.lock();
        let (since, seconds, bytes) = remembered.get(query)?;
        let age = u32::try_from(since.elapsed().as_secs()).ok().filter(|age| age < seconds)?;
        let mut answer = Message::from_vec(bytes).ok()?;
        for record in [&mut answer.answers, &mut answer.authorities, &mut answer.additionals].into_iter().flatten() {
            record.decrement_ttl(age);
        }
        Some(answer)
    }

    fn remember(&self, query: &Query, answer: &Message) {
        let lifetimes = answer.answers.iter().chain(&answer.authorities).map(|record| match &record.data {
            RData::SOA(zone) => zone.minimum.min(record.ttl),
            _ => record.ttl,
        });
        let bytes = answer.to_vec().ok().filter(|bytes| bytes.len() <= LARGEST_DATAGRAM.into());
        let Some((seconds, bytes)) = lifetimes.min().zip(bytes) else { return };
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MOST_REMEMBERED {
            remembered
                .retain(|_, (since, seconds, _)| since.elapsed().as_secs() < (*seconds).into() && fastrand::bool());
        }
        remembered.insert(query.clone(), (Instant::now(), seconds.min(LONGEST_MEMORY_SECONDS), bytes));
    }
}

fn servers(resolver_file: &str) -> impl Iterator<Item = IpAddr> {
    let lines = resolver_file.trim_start_matches('\u{feff}').lines();
    lines.filter_map(|line| line.trim_start().strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok())
}

/// A fresh port and a secret id for each question make answers hard to forge.
async fn exchange(server: SocketAddr, query: &Query) -> io::Result<Message> {
    let id =
        ring::rand::generate(&ring::rand::SystemRandom::new()).map_err(|_| io::Error::other("no random numbers"))?;
    let (mut question, mut edns) = (Message::query(), Edns::new());
    (question.metadata.id, question.metadata.recursion_desired) = (u16::from_ne_bytes(id.expose()), true);
    edns.set_max_payload(LARGEST_DATAGRAM);
    question.add_query(query.clone()).set_edns(edns);
    let bytes = question.to_vec().map_err(io::Error::other)?;
    let answer_in = |bytes: &[u8]| {
        Message::from_vec(bytes).ok().filter(|it| {
            (it.metadata.id, it.metadata.message_type, &it.queries)
                == (question.metadata.id, MessageType::Response, &question.queries)
        })
    };

    let anywhere = if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((anywhere, 0)).await?;
    socket.connect(server).await?;
    socket.send(&bytes).await?;
    loop {
        let mut datagram = Vec::with_capacity(4096);
        socket.recv_buf(&mut datagram).await?;
        match answer_in(&datagram) {
            Some(answer) if answer.metadata.truncation => break,
            Some(answer) => return Ok(answer),
            None => {}
        }
    }
    let mut connection = TcpStream::connect(server).await?;
    stream::write(&mut connection, &bytes).await?;
    answer_in(&stream::read(&mut connection).await?).ok_or_else(|| io::ErrorKind::InvalidData.into())
}
