//! Sets the steps of a plan going, and remembers how they went.

use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use keelson_api::core::v1::Container;
use keelson_volumes::Report;

use super::effects::{Effects, text};
use super::memory::{Busy, Memory, Retry, Setback, back_off, retry_pause};
use super::observed::Observed;
use super::plan::{Step, StopCause};
use super::sizes::Amounts;
use super::start::Launch;
use super::{Why, ephemeral};

pub enum Done {
    Volumes(Result<Report, String>),
    Start { container: Box<Container>, result: Result<(), Why> },
    Resize { applied: Amounts, result: Result<(), String> },
    Stop,
    Exclusive { result: Result<(), String>, failure_reason: &'static str, on_success: fn(&mut Memory) },
}

pub type Task = BoxFuture<'static, Done>;

/// Gives the work that remains, if any.
pub fn begin(step: Step, effects: &Effects, seen: &Observed, memory: &mut Memory) -> Option<Task> {
    let own = effects.clone();
    let (spec, debuggers) = (&effects.pod.spec, memory.ephemeral.clone());
    let named = |name: &str| spec.all_containers().chain(&debuggers).find(|container| container.name == name);
    let sandboxes: Vec<String> = seen.sandboxes.iter().map(|sandbox| sandbox.id.clone()).collect();
    let gone = memory.gone;
    let mut exclusive = |failure_reason, on_success, work: BoxFuture<'static, Result<(), String>>| {
        memory.busy = Some(Busy::Otherwise);
        Some(work.map(move |result| Done::Exclusive { result, failure_reason, on_success }).boxed())
    };
    let nothing: fn(&mut Memory) = |_| {};
    match step {
        Step::RunSandbox { attempt } => {
            let granted = memory.sizes.as_granted(spec);
            exclusive(
                "FailedCreatePodSandBox",
                nothing,
                async move { own.run_sandbox(attempt, sandboxes, granted).await }.boxed(),
            )
        }
        Step::Resize => {
            let (sandbox, granted) = (seen.sandbox()?.id.clone(), memory.sizes.as_granted(spec));
            let running = seen
                .running()
                .filter_map(|run| Some((run.id.clone(), memory.sizes.container_as_granted(named(&run.name)?))));
            let running: Vec<(String, Container)> = running.collect();
            let applied = running.iter().map(|(_, own)| (own.name.clone(), own.resources.clone())).collect();
            (memory.busy, memory.sizes.is_stale) = (Some(Busy::Otherwise), false);
            Some(async move { Done::Resize { applied, result: own.resize(&sandbox, &granted, running).await } }.boxed())
        }
        Step::RemoveRun { id, container, attempt } => {
            exclusive("ContainerGCFailed", nothing, async move { own.remove_run(id, container, attempt).await }.boxed())
        }
        Step::RemoveSandbox { id } => {
            let work = async move { own.context.runtime.remove_sandbox(&id).await.map_err(text) };
            exclusive("ContainerGCFailed", nothing, work.boxed())
        }
        Step::Release => exclusive(
            "FailedKillPod",
            |memory| memory.released = true,
            async move { own.release(sandboxes).await }.boxed(),
        ),
        Step::Remove => {
            let work = async move { own.remove(sandboxes, gone).await };
            exclusive("FailedKillPod", |memory| memory.removed = true, work.boxed())
        }
        Step::UpdateVolumes => {
            (memory.volumes.updating, memory.volumes.current) = (true, true);
            Some(async move { Done::Volumes(own.update_volumes().await) }.boxed())
        }
        Step::Start { container, attempt, streak } => {
            let target =
                ephemeral::target(spec, &container).map(|name| seen.latest(name).filter(|run| run.is_running()));
            let target = target.map(|run| run.map(|run| run.id.clone()));
            let (sandbox, sized) = (seen.sandbox()?.clone(), memory.sizes.container_as_granted(named(&container)?));
            let launch = Launch { sandbox, container: sized.clone(), attempt, streak, target };
            memory.busy = Some(Busy::Starting { container, attempt });
            Some(async move { Done::Start { container: sized.into(), result: own.start(launch).await } }.boxed())
        }
        Step::Stop { id, container, by, cause } => {
            let notes = memory.runs.entry(id.clone()).or_default();
            // A second order only brings the end closer.
            let hooked = named(&container).filter(|_| notes.stopping_by.is_none()).cloned();
            notes.stopping_by = Some(by);
            notes.restart_anyway |=
                matches!(cause, StopCause::NewImage | StopCause::NewSize | StopCause::Probe { restart: true, .. });
            if hooked.is_some() {
                effects.normal(hooked.as_ref(), "Killing", &stop_message(&container, cause));
            }
            let address = memory.addresses.first().copied();
            Some(async move { own.stop(&id, hooked.as_ref(), address, by).await }.map(|()| Done::Stop).boxed())
        }
        Step::AnnounceCrashLoop { id, container } => {
            memory.runs.entry(id).or_default().back_off_announced = true;
            let meta = &effects.pod.metadata;
            let pod = format!("{}_{}({})", meta.name, meta.namespace, meta.uid);
            let message = format!("Back-off restarting failed container {container} in pod {pod}");
            effects.warning(named(&container), "BackOff", &message);
            None
        }
        Step::AnnouncePullBackOff { container } => {
            let setback = memory.setbacks.get_mut(&container)?;
            let message = format!("Back-off pulling image {:?}", setback.image);
            effects.normal(named(&container), "BackOff", &message);
            setback.why =
                Why::new("ImagePullBackOff", format_args!("{message}: ErrImagePull: {}", setback.why.message));
            None
        }
    }
}

fn stop_message(container: &str, cause: StopCause) -> String {
    match cause {
        StopCause::PodEnds => format!("Stopping container {container}"),
        StopCause::NewImage => format!("Container {container} definition changed, will be restarted"),
        StopCause::NewSize => format!("Container {container} resize requires restart"),
        StopCause::Probe { kind, restart } => {
            let then = if restart { ", will be restarted" } else { "" };
            format!("Container {container} failed {} probe{then}", kind.to_string().to_lowercase())
        }
    }
}

pub fn finish(done: Done, effects: &Effects, memory: &mut Memory, now: SystemTime) {
    match done {
        Done::Stop => {}
        Done::Volumes(result) => {
            let report = result.inspect_err(|why| effects.warning(None, "FailedMount", why)).ok();
            let volumes = &mut memory.volumes;
            let complete = report.as_ref().is_some_and(|report| report.faults.is_empty());
            volumes.updating = false;
            volumes.usable = report.as_ref().is_some_and(|report| report.faults.iter().all(|fault| fault.usable));
            volumes.retry = (!complete).then(|| Retry::after(volumes.retry, retry_pause, now));
            volumes.due = volumes.retry.map(|retry| retry.at).or(report.and_then(|report| report.renew_at));
        }
        Done::Resize { applied, result } => {
            let sizes = &mut memory.sizes;
            memory.busy = None;
            let retry = Retry::after(sizes.failure.take().map(|(_, retry)| retry), retry_pause, now);
            if let Err(why) = result {
                effects.warning(None, "ResizeError", &why);
                (sizes.is_stale, sizes.failure) = (true, Some((why, retry)));
            } else if applied.iter().any(|(name, own)| sizes.applied.get(name).is_some_and(|before| before != own)) {
                effects.normal(None, "ResizeCompleted", &"Pod resize completed");
                sizes.applied.extend(applied);
            }
        }
        Done::Start { container, result } => {
            let Container { name: container, image, resources, .. } = *container;
            memory.busy = None;
            memory.sizes.applied.insert(container.clone(), resources);
            let earlier = memory.setbacks.remove(&container).filter(|earlier| earlier.image == image);
            if let Err(why) = result {
                let pause = if why.reason == "ErrImagePull" { back_off } else { retry_pause };
                let retry = Retry::after(earlier.map(|earlier| earlier.retry), pause, now);
                memory.setbacks.insert(container, Setback { why, image, since: now, retry });
            }
        }
        Done::Exclusive { result, failure_reason, on_success } => {
            memory.busy = None;
            memory.stalled = result.is_err().then(|| Retry::after(memory.stalled, retry_pause, now));
            match result {
                Ok(()) => on_success(memory),
                Err(why) if memory.gone => {
                    tracing::warn!("cannot clean up after pod {}: {why}", effects.pod.metadata.uid)
                }
                Err(why) => effects.warning(None, failure_reason, &why),
            }
        }
    }
}
