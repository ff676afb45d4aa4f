//! Streams a watch.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use keelson_api::meta::v1::{ListMeta, TypeMeta};
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, Shared, format_str, json, protobuf};
use keelson_store::Revision;
use tokio::time::{Instant, sleep_until};

use super::media::{Encoding, Form};
use super::pacing::Pacer;
use super::query::Query;
use super::resources::View;
use super::response::{self, Response};
use crate::catalog::Endpoint;
use crate::pipeline::{Call, Event, EventType, ListQuery, Watcher};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// A watch that names no timeout ends after between one and two of these, so that clients do not return all at once.
const DEFAULT_SECONDS: u64 = 1800;
const MAX_SECONDS: u64 = 365 * 24 * 3600;
/// Events are joined into writes of about this size.
const CHUNK_BYTES: usize = 32 * 1024;

struct Stream {
    endpoint: Arc<Endpoint>,
    view: View,
    watcher: Watcher,
    unsent: std::vec::IntoIter<Event>,
    pacer: Arc<Pacer>,
    rests_until: Option<Instant>,
    deadline: Instant,
    /// Set if the client takes bookmarks.
    next_bookmark: Option<Instant>,
    owes_initial_bookmark: bool,
    owes_columns: bool,
    ended: bool,
}

pub(super) fn respond(
    call: &Call,
    view: View,
    query: &Query<'_>,
    options: &ListQuery,
    watcher: Watcher,
    pacer: Arc<Pacer>,
) -> ApiResult<Response> {
    let media_type = match view.media.encoding {
        Encoding::Json => "application/json",
        Encoding::Protobuf => "application/vnd.kubernetes.protobuf;stream=watch",
        Encoding::Yaml => return Err(ApiError::new(406, "NotAcceptable", "a watch is JSON or protobuf")),
    };
    let seconds = query.value::<u64>("timeoutSeconds")?.filter(|&seconds| seconds > 0);
    let seconds = seconds.unwrap_or_else(|| fastrand::u64(DEFAULT_SECONDS..2 * DEFAULT_SECONDS)).min(MAX_SECONDS);
    let takes_bookmarks = query.flag("allowWatchBookmarks") == Some(true);
    let state = Stream {
        endpoint: call.endpoint.clone(),
        view,
        watcher,
        unsent: Default::default(),
        pacer,
        rests_until: None,
        deadline: Instant::now() + Duration::from_secs(seconds),
        next_bookmark: takes_bookmarks.then(|| Instant::now() + BOOKMARK_PERIOD),
        owes_initial_bookmark: takes_bookmarks && options.send_initial_events == Some(true),
        owes_columns: true,
        ended: false,
    };
    let chunks = stream::unfold(state, |mut state| async { Some((Ok(state.next_chunk().await?), state)) });
    Ok(response::streamed(media_type, chunks))
}

impl Stream {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        if let Some(until) = self.rests_until.take().filter(|_| !self.watcher.has_backlog()) {
            sleep_until(until).await;
        }
        while self.unsent.len() == 0 {
            if self.ended {
                return None;
            }
            if self.owes_initial_bookmark && !self.watcher.has_initial_events() {
                self.owes_initial_bookmark = false;
                return Some(self.bookmark(self.watcher.start, true));
            }
            let alarm = self.next_bookmark.map_or(self.deadline, |next| next.min(self.deadline));
            // The alarm is checked apart from the wait, which a busy collection would always win.
            let events = if Instant::now() < alarm {
                tokio::select! {
                    biased;
                    events = self.watcher.next() => Some(events),
                    () = sleep_until(alarm) => None,
                }
            } else {
                None
            };
            match events {
                Some(Ok(events)) if events.is_empty() => return None,
                Some(Ok(events)) => self.unsent = events.into_iter(),
                Some(Err(error)) => {
                    self.ended = true;
                    return Some(self.frame("ERROR", &error.0.type_meta, &*error.0));
                }
                None => {
                    self.ended = alarm == self.deadline;
                    self.next_bookmark = self.next_bookmark.map(|_| Instant::now() + BOOKMARK_PERIOD);
                    if let Some(revision) = self.next_bookmark.and_then(|_| self.watcher.bookmark()) {
                        return Some(self.bookmark(revision, false));
                    }
                }
            }
        }
        let (mut frames, mut size) = (Vec::new(), 0);
        while size < CHUNK_BYTES
            && let Some(event) = self.unsent.next()
        {
            size += frames.push_mut(self.event(&event)).len();
        }
        // A watch that fills its writes has nothing to gain by resting.
        if size < CHUNK_BYTES {
            self.rests_until = self.pacer.rest_after_write(Instant::now());
        }
        if frames.len() == 1 { frames.pop() } else { Some(frames.concat().into()) }
    }

    fn event(&mut self, event: &Event) -> Bytes {
        let name = match event.type_ {
            EventType::Added => "ADDED",
            EventType::Modified => "MODIFIED",
            EventType::Deleted => "DELETED",
        };
        match &event.common {
            Some(change) if self.view.media.form == Form::Whole => {
                let format = usize::from(self.view.media.encoding == Encoding::Protobuf);
                change.rendered(format, || self.object(name, &event.object))
            }
            _ => self.object(name, &event.object),
        }
    }

    fn bookmark(&mut self, revision: Revision, ends_initial_events: bool) -> Bytes {
        let mut marker = self.endpoint.new_object();
        *marker.type_meta_mut() = self.endpoint.type_meta.clone();
        marker.meta_mut().resource_version = format_str!("{revision}");
        if ends_initial_events {
            marker.meta_mut().annotations.insert("k8s.io/initial-events-end", "true");
        }
        self.object("BOOKMARK", &marker.into())
    }

    fn object(&mut self, name: &str, object: &Shared) -> Bytes {
        if let Some(table) = &self.view.table {
            let metadata = ListMeta { resource_version: object.meta().resource_version.clone(), ..ListMeta::default() };
            let with_columns = std::mem::take(&mut self.owes_columns);
            return json_frame(name, |out| out.extend(table.of_one(&metadata, object, with_columns)));
        }
        if self.view.media.form == Form::Metadata {
            let partial = response::metadata_of(&**object);
            return self.frame(name, &partial.type_meta, &partial);
        }
        self.frame(name, object.type_meta(), &**object)
    }

    fn frame(&self, name: &str, type_meta: &TypeMeta, message: &dyn Struct) -> Bytes {
        if self.view.media.encoding == Encoding::Protobuf {
            return protobuf::watch_frame(name, &protobuf::to_envelope(type_meta, message)).into();
        }
        json_frame(name, |out| json::write(out, message))
    }
}

fn json_frame(name: &str, write_object: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut frame = Vec::with_capacity(4096);
    frame.extend([br#"{"type":""#, name.as_bytes(), br#"","object":"#].into_iter().flatten());
    write_object(&mut frame);
    frame.extend(b"}\n");
    frame.into_boxed_slice().into()
}
