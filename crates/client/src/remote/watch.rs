//! Cuts a watch response into events.

use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, BytesMut};
use http::StatusCode;
use http_body_util::BodyExt;
use keelson_api::{ApiResult, DecodeError, Resource};
use tokio::time::{Instant, timeout_at};

use super::carrier::{Streaming, broken};
use super::wire::{self, Format, garbled};
use crate::{Target, Watch, WatchEvent};

const LARGEST_FRAME: usize = 64 << 20;
/// How long after the agreed time a watch that the server has not ended is given up.
const OVERTIME_SECONDS: u64 = 30;

pub struct Stream {
    response: Streaming,
    decoder: Decoder,
    deadline: Instant,
}

impl Stream {
    pub(super) fn new(resource: Resource, response: Streaming, seconds: u64) -> Self {
        let deadline = Instant::now() + Duration::from_secs(seconds + OVERTIME_SECONDS);
        Self { decoder: Decoder::new(resource, response.format), response, deadline }
    }
}

#[async_trait]
impl Watch for Stream {
    async fn next(&mut self) -> ApiResult<Vec<WatchEvent>> {
        loop {
            let events = self.decoder.drain()?;
            if !events.is_empty() {
                return Ok(events);
            }
            let Ok(Some(frame)) = timeout_at(self.deadline, self.response.body.frame()).await else {
                return Ok(events);
            };
            let frame = frame.map_err(|error| broken("the watch broke off", &*error))?;
            self.decoder.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}

struct Decoder {
    resource: Resource,
    format: Format,
    buffer: BytesMut,
}

impl Decoder {
    fn new(resource: Resource, format: Format) -> Self {
        Self { resource, format, buffer: BytesMut::new() }
    }

    /// The events that have arrived whole. An error waits until those before it have been taken.
    fn drain(&mut self) -> ApiResult<Vec<WatchEvent>> {
        let mut events = Vec::new();
        loop {
            match self.peek() {
                Ok(Some((event, length))) => {
                    events.push(event);
                    self.buffer.advance(length);
                }
                Err(error) if events.is_empty() => return Err(error),
                Ok(None) | Err(_) => break,
            }
        }
        if self.buffer.is_empty() {
            // An idle watch keeps nothing of its last burst.
            self.buffer = BytesMut::new();
        }
        Ok(events)
    }

    /// The first event, and the bytes that it takes up.
    fn peek(&self) -> ApiResult<Option<(WatchEvent, usize)>> {
        let (start, end) = match self.format {
            Format::Json => (0, self.buffer.iter().position(|byte| *byte == b'\n').map(|at| at + 1)),
            Format::Protobuf => (4, self.buffer.first_chunk().map(|length| 4 + u32::from_be_bytes(*length) as usize)),
        };
        if end.unwrap_or(self.buffer.len()) > LARGEST_FRAME {
            return Err(garbled(DecodeError::new(format_args!("a watch event exceeds {LARGEST_FRAME} bytes"))));
        }
        let Some(frame) = end.and_then(|end| self.buffer.get(start..end)) else { return Ok(None) };
        let (type_, body) = wire::event(self.format, frame)?;
        let event = match (type_.as_str(), wire::object(Target::collection(&self.resource, ""), self.format, body)?) {
            ("ADDED", Some(object)) => WatchEvent::Added(object),
            ("MODIFIED", Some(object)) => WatchEvent::Modified(object),
            ("DELETED", Some(object)) => WatchEvent::Deleted(object),
            ("BOOKMARK", Some(object)) => WatchEvent::Bookmark(object.meta().revision()),
            _ => return Err(wire::refusal(StatusCode::INTERNAL_SERVER_ERROR, self.format, body)),
        };
        Ok(Some((event, start + frame.len())))
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::core::v1::Pod;
    use keelson_api::meta::v1::TypeMeta;
    use keelson_api::reflect::Struct;
    use keelson_api::{ApiError, Kind, Served, json, protobuf, yaml};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(format: Format, type_: &str, named: &TypeMeta, message: &dyn Struct) -> Vec<u8> {
        match format {
            Format::Json => format!("{{\"type\":\"{type_}\",\"object\":{}}}\n", json::to_string(message)).into_bytes(),
            Format::Protobuf => protobuf::watch_frame(type_, &protobuf::to_envelope(named, message)),
        }
    }

    /// What the decoder gives when the bytes come in pieces of this size, up to its first error.
    fn decode(format: Format, bytes: &[u8], piece: usize) -> Vec<String> {
        let (mut decoder, mut seen) = (Decoder::new(Pod::resource().clone(), format), Vec::new());
        for piece in bytes.chunks(piece).chain([&[][..]]) {
            decoder.buffer.extend_from_slice(piece);
            match decoder.drain() {
                Ok(events) => seen.extend(events.iter().map(|event| match event {
                    WatchEvent::Added(pod) => format!("added {}", pod.meta().name),
                    other => format!("{other:?}"),
                })),
                Err(error) => return [seen, vec![format!("error {}", error.code())]].concat(),
            }
        }
        seen
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn events_survive_any_chunking_and_precede_the_error(piece in 1..2000_usize, binary: bool) {
            let format = if binary { Format::Protobuf } else { Format::Json };
            let pod: Pod = yaml::parse("metadata: {name: a, resourceVersion: '7'}").unwrap();
            let gone = ApiError::expired("too old").0;
            let events = ["ADDED", "BOOKMARK"].map(|type_| frame(format, type_, &Pod::own_type_meta(), &pod));
            let bytes = [events.concat(), frame(format, "ERROR", &gone.type_meta, &*gone)].concat();
            prop_assert_eq!(decode(format, &bytes, piece), ["added a", "Bookmark(7)", "error 410"]);
        }

        #[test]
        fn noise_gives_no_event(noise: Vec<u8>, binary: bool) {
            let seen = decode(if binary { Format::Protobuf } else { Format::Json }, &noise, 7);
            prop_assert!(seen.iter().all(|line| line == "error 500"), "{seen:?}");
        }
    }
}
