//! The frames of SPDY/3.1 that Kubernetes uses.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt};

const CONTROL: u32 = 0x8003_0000;
const OPEN: u32 = CONTROL | 1;
const REPLY: u32 = CONTROL | 2;
const RESET: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
const HEADERS: u32 = CONTROL | 8;
const ID_BITS: u32 = 0x7fff_ffff;
const LAST: u32 = 1 << 24;
const REFUSED: u32 = 3;
/// Peers send 32 KiB at a time.
pub const LARGEST_FRAME: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Data { stream: u32, data: Bytes, is_last: bool },
    Open { stream: u32, headers: Bytes },
    Reply { stream: u32, headers: Bytes },
    Reset { stream: u32 },
    Ping(u32),
}

pub fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

impl Frame {
    /// Skips settings, window updates and notices of leaving.
    pub async fn read(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        loop {
            let (kind, size) = (reader.read_u32().await?, reader.read_u32().await?);
            let length = (size % LAST) as usize;
            if length > LARGEST_FRAME {
                return Err(malformed("a frame is larger than 1 MiB"));
            }
            let mut body = vec![0; length];
            reader.read_exact(&mut body).await?;
            let mut body = Bytes::from(body);
            return Ok(match kind {
                ..=ID_BITS => Self::Data { stream: kind, data: body, is_last: size & LAST != 0 },
                OPEN if length >= 10 => Self::Open { stream: body.get_u32() & ID_BITS, headers: body.split_off(6) },
                REPLY | HEADERS if length >= 4 => Self::Reply { stream: body.get_u32() & ID_BITS, headers: body },
                RESET if length >= 4 => Self::Reset { stream: body.get_u32() & ID_BITS },
                PING if length == 4 => Self::Ping(body.get_u32()),
                OPEN | REPLY | HEADERS | RESET | PING => return Err(malformed("a frame is cut short")),
                _ if kind & 0xffff_0000 == CONTROL => continue,
                _ => return Err(malformed("a frame is not of SPDY/3")),
            });
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let (kind, flags, parts): (u32, u32, [&[u8]; 3]) = match self {
            Self::Data { stream, data, is_last } => (*stream, u32::from(*is_last) * LAST, [data, &[], &[]]),
            Self::Open { stream, headers } => (OPEN, 0, [&stream.to_be_bytes(), &[0; 6], headers]),
            Self::Reply { stream, headers } => (REPLY, 0, [&stream.to_be_bytes(), headers, &[]]),
            Self::Reset { stream } => (RESET, 0, [&stream.to_be_bytes(), &REFUSED.to_be_bytes(), &[]]),
            Self::Ping(id) => (PING, 0, [&id.to_be_bytes(), &[], &[]]),
        };
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let mut bytes = Vec::with_capacity(8 + length);
        bytes.put_u32(kind);
        bytes.put_u32(flags | length as u32);
        parts.iter().for_each(|part| bytes.put(*part));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(mut bytes: &[u8]) -> io::Result<Frame> {
        Frame::read(&mut bytes).now_or_never().unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn frames_survive_and_a_part_of_one_is_an_error(stream in 0..=ID_BITS, data: Vec<u8>, is_last: bool, cut: usize) {
            let data = Bytes::from(data);
            for frame in [
                Frame::Data { stream, data: data.clone(), is_last },
                Frame::Open { stream, headers: data.clone() },
                Frame::Reply { stream, headers: data },
                Frame::Reset { stream },
                Frame::Ping(stream),
            ] {
                let bytes = frame.encode();
                prop_assert_eq!(read(&bytes).unwrap(), frame);
                prop_assert!(read(&bytes[..cut % bytes.len()]).is_err());
            }
        }

        #[test]
        fn a_control_frame_that_is_too_short_is_an_error(kind in 0..10_u8, body in prop::collection::vec(any::<u8>(), 0..4)) {
            prop_assert!(read(&[&[0x80, 3, 0, kind, 0, 0, 0, body.len() as u8], &body[..]].concat()).is_err());
        }
    }
}
