//! Bounds the memory that clients can make the server hold: in connections, in requests, and in answers not yet taken.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::{io, pin::Pin, sync::Arc};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, SizeHint};
use keelson_api::{ApiError, ApiResult};

use super::response::Response;

/// Connections get one part in this many of the process's memory, and requests another.
const SHARE: usize = 4;
/// Room for one body of the largest size.
const LEAST_BYTES: usize = 40 << 20;
/// The buffers of TLS and HTTP.
pub(super) const CONNECTION_BYTES: usize = 96 << 10;
/// A request's task, and a watch's state.
pub(super) const REQUEST_BYTES: usize = 16 << 10;
/// What a body grows to as it is decoded, stored and sent back.
pub(super) const BODY_GROWTH: usize = 8;
/// Claims above this, and watches, leave a quarter of the budget to ordinary requests.
const SMALL_BYTES: usize = 128 << 10;

pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

/// Its bytes are given back when it is dropped.
pub(super) struct Claim {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Claimed(Bytes, #[expect(dead_code, reason = "it is held until the bytes have been sent")] Claim);

impl AsRef<[u8]> for Claimed {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Budget {
    pub(super) fn share_of(memory_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit: (memory_bytes / SHARE).max(LEAST_BYTES), used: AtomicUsize::new(0) })
    }

    pub(super) fn claim(self: &Arc<Self>, bytes: usize, is_lasting: bool) -> ApiResult<Claim> {
        let limit = if is_lasting || bytes > SMALL_BYTES { self.limit / 4 * 3 } else { self.limit };
        let (before, claim) = (self.used.fetch_add(bytes, Ordering::Relaxed), Claim { budget: self.clone(), bytes });
        if before + bytes <= limit {
            return Ok(claim);
        }
        let message = format!(
            "Too many requests, please try again later: clients hold all {} MiB that this server has for them",
            self.limit >> 20
        );
        Err(ApiError::new(429, "TooManyRequests", message).retry_after(1))
    }

    /// Counts an answer for as long as its client has not taken it. A stream that does not fit is broken off.
    pub(super) fn meter(self: &Arc<Self>, response: Response) -> Response {
        let budget = self.clone();
        if response.body().size_hint().exact().is_some() {
            // It is in memory already, and may tell of a write. It counts against those that come later.
            let count = move |data: Bytes| {
                budget.used.fetch_add(data.len(), Ordering::Relaxed);
                let claim = Claim { budget: budget.clone(), bytes: data.len() };
                Bytes::from_owner(Claimed(data, claim))
            };
            return response.map(|body| Exact(body, count).boxed_unsync());
        }
        let count = move |data: Bytes| {
            let claim = budget.claim(data.len(), false).map_err(io::Error::other);
            std::future::ready(claim.map(|claim| Frame::data(Bytes::from_owner(Claimed(data, claim)))))
        };
        response.map(|body| StreamBody::new(body.into_data_stream().and_then(count)).boxed_unsync())
    }
}

/// Maps a body's data and keeps its length known, which the library's combinator does not.
struct Exact<B, F>(B, F);

impl<B: Body<Data = Bytes> + Unpin, F: FnMut(Bytes) -> Bytes + Unpin> Body for Exact<B, F> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        Pin::new(&mut self.0).poll_frame(context).map_ok(|frame| frame.map_data(&mut self.1))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watches_and_large_bodies_leave_room_for_ordinary_requests() {
        let budget = Budget::share_of(400 << 20);
        let mut watches = Vec::from_iter(std::iter::from_fn(|| budget.claim(REQUEST_BYTES, true).ok()));
        assert_eq!(watches.len(), 4800);
        assert_eq!(budget.claim(1 << 20, false).err().map(|refusal| refusal.code()), Some(429));
        assert!(budget.claim(REQUEST_BYTES, false).is_ok());
        watches.truncate(4000);
        assert!(budget.claim(1 << 20, false).is_ok());
    }
}
