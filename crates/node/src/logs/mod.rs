//! A container's output, for `kubectl logs`.

mod records;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use inotify::WatchMask;
use jiff::Timestamp;
use keelson_api::core::v1::{ContainerState, Pod, PodLogOptions};
use keelson_api::{ApiError, ApiResult, Time};
use keelson_runtime::{self as runtime, Runtime};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::pod::{bare_id, statuses};
use crate::{Changes, blocking};
use records::{Filter, Reader};

pub async fn open(
    runtime: Arc<dyn Runtime>,
    pod: &Pod,
    options: &PodLogOptions,
) -> ApiResult<BoxStream<'static, io::Result<Bytes>>> {
    let id = choose_run(pod, &options.container, options.previous).map_err(ApiError::bad_request)?.to_owned();
    let events = runtime.subscribe();
    let status = runtime.container_status(&id).await.map_err(|error| {
        ApiError::bad_request(format_args!("the logs of container {:?} are gone: {error}", options.container))
    })?;
    let unreadable = |error| ApiError::internal(format_args!("cannot read {}: {error}", status.log_path.display()));
    let follower = if options.follow && matches!(status.state, runtime::ContainerState::Running { .. }) {
        let writes = Changes::of(&status.log_path.with_file_name(""), WatchMask::MODIFY).map_err(unreadable)?;
        Some(Follower { writes, path: status.log_path.clone(), events, runtime, id })
    } else {
        None
    };
    let (path, tail, filter) = (status.log_path.clone(), options.tail_lines, filter(options));
    let opened = blocking(move || Reader::new(File::open(path)?, tail.and_then(|it| it.try_into().ok()), filter));
    let reader = match opened.await {
        // A container that could not be started has written nothing.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(stream::empty().boxed()),
        other => other.map_err(unreadable)?,
    };
    let room = options.limit_bytes.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    Ok(stream::try_unfold((reader, follower, room), next_output).boxed())
}

/// The last lines of a log, or nothing if it cannot be read. Blocks.
pub fn tail(path: &Path, lines: u64) -> Vec<u8> {
    let reader = File::open(path).and_then(|file| Reader::new(file, Some(lines), Filter::default()));
    reader.map(|mut reader| std::iter::from_fn(|| reader.read().ok()?).flatten().collect()).unwrap_or_default()
}

fn filter(options: &PodLogOptions) -> Filter {
    let since = options.since_seconds.map(|ago| Time::now().plus_seconds(ago.saturating_neg())).or(options.since_time);
    Filter {
        since: since.map(|since| Timestamp::from_second(since.unix().max(0)).unwrap_or(Timestamp::MAX)),
        stream: match options.stream.as_deref() {
            Some("Stdout") => Some("stdout"),
            Some("Stderr") => Some("stderr"),
            _ => None,
        },
        timestamps: options.timestamps,
    }
}

/// The runtime's id of the run that is meant. Clients match on the wording of the errors.
fn choose_run<'a>(pod: &'a Pod, name: &str, previous: bool) -> Result<&'a str, String> {
    let subject = format!("container {name:?} in pod {:?}", pod.metadata.name);
    let Some(status) = statuses(&pod.status).find(|status| status.name == name) else {
        return Err(format!("{subject} is waiting to start: ContainerCreating"));
    };
    let ended = |state: &'a ContainerState| state.terminated.as_ref().and_then(|end| bare_id(&end.container_id));
    if previous {
        return ended(&status.last_state).ok_or(format!("previous terminated {subject} not found"));
    }
    let running = status.state.running.as_ref().and_then(|_| bare_id(&status.container_id));
    running.or(ended(&status.state)).or(ended(&status.last_state)).ok_or_else(|| {
        match status.state.waiting.as_ref().map(|waiting| waiting.reason.as_str()) {
            Some("ErrImagePull") => format!("{subject} is waiting to start: image can't be pulled"),
            Some("ImagePullBackOff") => format!("{subject} is waiting to start: trying and failing to pull image"),
            Some(reason) => format!("{subject} is waiting to start: {reason}"),
            None => format!("{subject} is terminated"),
        }
    })
}

type Progress = (Reader, Option<Follower>, usize);

async fn next_output((mut reader, mut follower, room): Progress) -> io::Result<Option<(Bytes, Progress)>> {
    if room == 0 {
        return Ok(None);
    }
    loop {
        let output;
        let followed = follower.as_ref().map(|own| own.path.clone());
        (output, reader) = blocking(move || (reader.read_through_rotation(followed.as_deref()), reader)).await;
        match (output?, &mut follower) {
            (Some(output), _) if output.is_empty() => {}
            (Some(mut output), _) => {
                output.truncate(room);
                let room = room - output.len();
                return Ok(Some((output.into(), (reader, follower, room))));
            }
            (None, None) => return Ok(None),
            // Once the container has ended, one more pass reads its last words.
            (None, Some(waiting)) => {
                if !waiting.may_write_more().await {
                    follower = None;
                }
            }
        }
    }
}

struct Follower {
    writes: Changes,
    path: PathBuf,
    events: broadcast::Receiver<runtime::Event>,
    runtime: Arc<dyn Runtime>,
    id: String,
}

impl Follower {
    /// Waits for the file or the container to change.
    async fn may_write_more(&mut self) -> bool {
        loop {
            let event = tokio::select! {
                () = self.writes.next() => return true,
                event = self.events.recv() => event,
            };
            match event {
                Ok(event) if event.container_id.as_ref().is_some_and(|id| *id != self.id) => {}
                Err(RecvError::Closed) => return false,
                _ => {
                    let status = self.runtime.container_status(&self.id).await;
                    return status.is_ok_and(|status| matches!(status.state, runtime::ContainerState::Running { .. }));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_decides_which_run_is_read() {
        let last = "lastState: {terminated: {containerID: 'r://old'}}";
        let waiting = "container \"app\" in pod \"p\" is waiting to start: PodInitializing";
        for (status, previous, expected) in [
            (format!("containerID: 'r://new', state: {{running: {{}}}}, {last}"), false, Ok("new")),
            (format!("containerID: 'r://new', state: {{running: {{}}}}, {last}"), true, Ok("old")),
            (format!("state: {{waiting: {{reason: CrashLoopBackOff}}}}, {last}"), false, Ok("old")),
            ("state: {waiting: {reason: PodInitializing}}".into(), false, Err(waiting)),
            ("state: {running: {}}".into(), true, Err("previous terminated container \"app\" in pod \"p\" not found")),
        ] {
            let text = format!("{{metadata: {{name: p}}, status: {{containerStatuses: [{{name: app, {status}}}]}}}}");
            let pod = keelson_api::yaml::parse(&text).unwrap();
            assert_eq!(choose_run(&pod, "app", previous), expected.map_err(String::from), "{status}");
        }
    }
}
