//! Takes questions over UDP and TCP, and puts answers together.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use ipnet::IpNet;
use keelson_client::Caches;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::directory::Cached;
use crate::forwarder::{Forwarder, LARGEST_DATAGRAM};
use crate::zone::{self, Lookup, TTL, Zone};
use crate::{Config, stream};

const MOST_ALIASES: usize = 8;
const MOST_CONNECTIONS: usize = 256;
const IDLE_CONNECTION: Duration = Duration::from_secs(10);
/// After a failure to receive, which only time can mend.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    config: Config,
    datagrams: UdpSocket,
    connections: TcpListener,
}

struct Resolver {
    zone: Zone,
    forwarder: Forwarder,
    clients: Vec<IpNet>,
}

impl Server {
    pub async fn bind(config: Config) -> io::Result<Self> {
        Ok(Self {
            datagrams: UdpSocket::bind(config.listen).await?,
            connections: TcpListener::bind(config.listen).await?,
            config,
        })
    }

    /// Questions wait until the caches are filled, so that no Service is ever said not to exist.
    pub async fn serve(self, caches: Caches) -> Infallible {
        let Config { address, cluster_cidrs, service_cidrs, resolver_file, .. } = self.config;
        let resolver = Arc::new(Resolver {
            zone: Zone {
                directory: Box::new(Cached::synced(&caches).await),
                ranges: [&cluster_cidrs[..], &service_cidrs].concat(),
            },
            forwarder: Forwarder::new(resolver_file, address),
            clients: cluster_cidrs,
        });
        tokio::select! {
            never = serve_datagrams(&resolver, self.datagrams.into()) => never,
            never = serve_connections(&resolver, self.connections) => never,
        }
    }
}

async fn serve_datagrams(resolver: &Arc<Resolver>, socket: Arc<UdpSocket>) -> Infallible {
    let mut buffer = vec![0; LARGEST_DATAGRAM.into()];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let (resolver, socket, question) = (resolver.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(
            async move { socket.send_to(&resolver.reply(&question, client.ip(), true).await?, client).await.ok() },
        );
    }
}

async fn serve_connections(resolver: &Arc<Resolver>, listener: TcpListener) -> Infallible {
    let mut running = JoinSet::new();
    loop {
        while running.try_join_next().is_some() {}
        match listener.accept().await {
            Ok((connection, client)) if running.len() < MOST_CONNECTIONS => {
                running.spawn(converse(resolver.clone(), connection, client.ip()));
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

async fn converse(resolver: Arc<Resolver>, mut connection: TcpStream, client: IpAddr) -> Option<Infallible> {
    loop {
        let question = timeout(IDLE_CONNECTION, stream::read(&mut connection)).await.ok()?.ok()?;
        let answer = resolver.reply(&question, client, false).await?;
        timeout(IDLE_CONNECTION, stream::write(&mut connection, &answer)).await.ok()?.ok()?;
    }
}

impl Resolver {
    /// `None` for what is no question.
    async fn reply(&self, bytes: &[u8], client: IpAddr, is_datagram: bool) -> Option<Vec<u8>> {
        let question = Message::from_vec(bytes).ok().filter(|it| it.metadata.message_type == MessageType::Query)?;
        let mut answer = Message::response(question.metadata.id, question.metadata.op_code);
        answer.metadata = Metadata::response_from_request(&question.metadata);
        answer.metadata.recursion_available = true;
        answer.queries.extend(question.queries.first().cloned());
        answer.metadata.response_code = match question.queries.as_slice() {
            _ if !self.clients.iter().any(|range| range.contains(&client)) => ResponseCode::Refused,
            _ if question.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            [query]
                if query.query_class != DNSClass::IN
                    || matches!(query.query_type, RecordType::AXFR | RecordType::IXFR) =>
            {
                ResponseCode::Refused
            }
            [query] => self.resolve(query.clone(), &mut answer).await,
            _ => ResponseCode::FormErr,
        };
        if question.edns.is_some() {
            let mut edns = Edns::new();
            edns.set_max_payload(LARGEST_DATAGRAM);
            answer.set_edns(edns);
        }
        let room = if is_datagram { question.max_payload().min(LARGEST_DATAGRAM) } else { u16::MAX };
        fit(answer, room.into())
    }

    async fn resolve(&self, mut query: Query, answer: &mut Message) -> ResponseCode {
        answer.metadata.authoritative = true;
        for _ in 0..MOST_ALIASES {
            let (code, records) = match self.zone.look_up(&query.name) {
                Lookup::Found(records) => (ResponseCode::NoError, records),
                Lookup::NoSuchName => (ResponseCode::NXDomain, Vec::new()),
                Lookup::Foreign => {
                    answer.metadata.authoritative = !answer.answers.is_empty();
                    let Some(theirs) = self.forwarder.ask(&query).await else {
                        // An alias is still worth telling.
                        return if answer.answers.is_empty() { ResponseCode::ServFail } else { ResponseCode::NoError };
                    };
                    answer.answers.extend(theirs.answers);
                    (answer.authorities, answer.additionals) = (theirs.authorities, theirs.additionals);
                    return theirs.metadata.response_code;
                }
            };
            let record = |data: RData| Record::from_rdata(query.name.clone(), TTL, data);
            if let [alias @ RData::CNAME(target)] = records.as_slice()
                && query.query_type != RecordType::CNAME
            {
                answer.answers.push(record(alias.clone()));
                query.name = target.0.clone();
                continue;
            }
            let is_asked = |data: &RData| [data.record_type(), RecordType::ANY].contains(&query.query_type);
            let mut found: Vec<_> = records.into_iter().filter(is_asked).map(record).collect();
            if found.is_empty() {
                answer.authorities.push(Record::from_rdata(zone::apex(), TTL, zone::start_of_authority()));
            }
            // Most clients take the first.
            fastrand::shuffle(&mut found);
            answer
                .additionals
                .extend(found.iter().take(MOST_ALIASES).flat_map(|record| self.addresses_of_target(record)));
            answer.answers.extend(found);
            return code;
        }
        ResponseCode::ServFail
    }

    fn addresses_of_target(&self, record: &Record) -> Vec<Record> {
        let RData::SRV(port) = &record.data else { return Vec::new() };
        let Lookup::Found(records) = self.zone.look_up(&port.target) else { return Vec::new() };
        let addresses = records.into_iter().filter(|data| data.record_type().is_ip_addr());
        addresses.map(|data| Record::from_rdata(port.target.clone(), TTL, data)).collect()
    }
}

/// An answer that is cut says so, and keeps what fits for the clients that do not ask again over TCP.
fn fit(mut answer: Message, room: usize) -> Option<Vec<u8>> {
    loop {
        match answer.to_vec() {
            Ok(bytes) if bytes.len() <= room => return Some(bytes),
            _ if !answer.additionals.is_empty() || !answer.authorities.is_empty() => {
                (answer.additionals, answer.authorities) = (Vec::new(), Vec::new());
            }
            _ if answer.answers.is_empty() => return None,
            _ => {
                answer.metadata.truncation = true;
                answer.answers.truncate(answer.answers.len() * 3 / 4);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::Name;

    use super::*;

    const POD: [u8; 4] = [10, 42, 0, 9];

    fn resolver() -> Resolver {
        let forwarder = Forwarder::new("/dev/null".into(), [10, 43, 0, 10].into());
        Resolver { zone: zone::tests::example(), forwarder, clients: vec!["10.42.0.0/16".parse().unwrap()] }
    }

    fn question(name: &str, kind: RecordType) -> Vec<u8> {
        Message::query().add_query(Query::query(Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap()
    }

    #[tokio::test]
    async fn answers_follow_aliases_and_keep_to_the_type_and_the_cluster() {
        use RecordType::{A, AAAA, AXFR, CNAME, MX, SRV};
        for (client, name, kind, expected) in [
            (POD, "web.ns.svc.cluster.local.", AAAA, "NoError fd43::9"),
            (POD, "web.ns.svc.cluster.local.", MX, "NoError"),
            (
                POD,
                "_http._tcp.web.ns.svc.cluster.local.",
                SRV,
                "NoError 0 100 80 web.ns.svc.cluster.local. 10.43.0.9 fd43::9",
            ),
            (POD, "alias.ns.svc.cluster.local.", A, "NoError web.ns.svc.cluster.local. 10.43.0.9"),
            (POD, "loop.ns.svc.cluster.local.", CNAME, "NoError loop.ns.svc.cluster.local."),
            (POD, "loop.ns.svc.cluster.local.", A, "ServFail"),
            (POD, "none.ns.svc.cluster.local.", A, "NXDomain"),
            (POD, "cluster.local.", AXFR, "Refused"),
            (POD, "example.test.", A, "ServFail"),
            ([192, 0, 2, 1], "web.ns.svc.cluster.local.", A, "Refused"),
        ] {
            let answer =
                Message::from_vec(&resolver().reply(&question(name, kind), client.into(), true).await.unwrap())
                    .unwrap();
            let code = answer.metadata.response_code;
            let records = answer.answers.iter().chain(&answer.additionals).filter(|_| code == ResponseCode::NoError);
            assert_eq!(
                format!("{code:?}{}", String::from_iter(records.map(|record| format!(" {}", record.data)))),
                expected
            );
        }
    }

    #[tokio::test]
    async fn a_damaged_question_gets_a_sound_answer_or_none() {
        let (resolver, mut random) = (resolver(), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let mut bytes = question("_sql._tcp.db.ns.svc.cluster.local.", RecordType::SRV);
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            bytes.truncate(random.usize(..bytes.len() * 8));
            if let Some(answer) = resolver.reply(&bytes, POD.into(), true).await {
                assert!(answer.len() <= 512 && answer[..2] == bytes[..2]);
            }
        }
    }

    #[test]
    fn an_answer_that_is_too_long_is_cut_and_says_so() {
        let mut answer = Message::response(1, OpCode::Query);
        answer.add_answers(
            (0..100).map(|host| Record::from_rdata(zone::apex(), TTL, IpAddr::from([10, 0, 0, host]).into())),
        );
        let cut = Message::from_vec(&fit(answer, 512).unwrap()).unwrap();
        assert!(cut.metadata.truncation && cut.answers.len() > 20);
    }
}
