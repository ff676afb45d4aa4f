//! The steps of every request: identify, record, wait for a seat, authorize and serve.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderValue, Request, header, request::Parts};
use hyper::body::{Body, Incoming};
use keelson_api::audit::v1::Event;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, FieldSelector, Str};
use keelson_auth::Subject;
use tokio::sync::oneshot;

use super::Front;
use super::body::MAX_BYTES;
use super::budget::{BODY_GROWTH, REQUEST_BYTES};
use super::identity::{self, Peer};
use super::insight::Question;
use super::media::header_text;
use super::query::Query;
use super::response::{self, Response};
use super::route::{self, Route};
use crate::audit::Trail;
use crate::fairness::{self, Flow, Seat};
use crate::pipeline::store_failure;

/// A client that takes longer over a list does so without a seat.
const LONGEST_SEATED: Duration = Duration::from_secs(60);

struct Exchange<'a> {
    head: &'a Parts,
    query: &'a Query<'a>,
    route: &'a Route<'a>,
    question: Option<Question>,
    segments: &'a [&'a str],
    trail: Option<Arc<Trail>>,
}

impl Front {
    pub(super) async fn handle(self: Arc<Self>, peer: Arc<Peer>, request: Request<Incoming>) -> Response {
        let (started, pipeline, (head, body)) = (Instant::now(), &self.server.pipeline, request.into_parts());
        let (segments, query) = (route::segments(head.uri.path()), Query::parse(head.uri.query().unwrap_or_default()));
        let fields: Option<FieldSelector> = query.all("fieldSelector").next().and_then(|text| text.parse().ok());
        let (question, segments) = Question::in_path(&segments);
        let route = Route::of(&head.method, segments, query.flag("watch") == Some(true)).narrowed_by(fields.as_ref());
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();

        let caller = match self.catch_up(&segments).await {
            Ok(()) => identity::authenticate(pipeline, &peer, &route, &head.headers).await,
            Err(error) => Err(error),
        };
        let trail = pipeline.parts.auditor.as_ref().and_then(|auditor| {
            let nobody = User::default();
            auditor.begin(route.access(caller.as_deref().unwrap_or(&nobody), &head), route.version(), || {
                origin(&peer, &head)
            })
        });
        let exchange = Exchange { head: &head, query: &query, route: &route, question, segments: &segments, trail };
        let mut response = match caller
            .and_then(|caller| identity::impersonate(pipeline, caller, &head.headers, exchange.trail.as_deref()))
        {
            Ok(user) => self.take_turn(&exchange, &user, body).await,
            Err(refusal) => response::refusal(&refusal),
        };
        self.metrics.observe(&pipeline.catalog, &route, response.status(), started.elapsed());
        if let Some(trail) = exchange.trail {
            match response.extensions().get() {
                Some(refusal) => trail.refused(refusal),
                None => trail.answered(response.status().as_u16()),
            }
            set_header(&mut response, "audit-id", &trail.amend(|event| event.audit_id.clone()));
            if route.is_long_running() && response.status().as_u16() < 400 {
                trail.record("ResponseStarted");
                response = response::holding(response, trail);
            }
        }
        response
    }

    /// Who a caller is and what they may do is read from memory, and another server may just have changed it.
    async fn catch_up(&self, segments: &[&str]) -> ApiResult<()> {
        match segments.first().copied() {
            Some("healthz" | "livez" | "readyz" | "version" | "metrics") => Ok(()),
            _ => self.server.pipeline.parts.store.barrier().await.map_err(store_failure),
        }
    }

    async fn take_turn(&self, exchange: &Exchange<'_>, user: &Arc<User>, body: Incoming) -> Response {
        let (pipeline, route) = (&self.server.pipeline, exchange.route);
        let seating = pipeline.seating.as_ref().filter(|_| !route.is_stream());
        let flow = seating.and_then(|_| fairness::classify(&route.access(user, exchange.head), &pipeline.catalog));
        let served = async {
            let claim = self.requests.claim(cost(route, &body), route.is_long_running())?;
            let seat = match seating.zip(flow.as_ref()) {
                Some((seating, flow)) => seating.seat(flow, &pipeline.catalog).await?,
                None => None,
            };
            let response = self.requests.meter(self.serve(exchange, user, body).await?);
            Ok(match seat {
                _ if route.is_long_running() => response::holding(response, claim),
                Some(seat) => seated_until_sent(response, seat),
                None => response,
            })
        };
        let mut response = served.await.unwrap_or_else(|error| response::refusal(&error));
        if let Some(Flow { schema, level, .. }) = flow {
            set_header(&mut response, "x-kubernetes-pf-flowschema-uid", &schema.metadata.uid);
            set_header(&mut response, "x-kubernetes-pf-prioritylevel-uid", &level.metadata.uid);
        }
        response
    }

    async fn serve(&self, exchange: &Exchange<'_>, user: &Arc<User>, body: Incoming) -> ApiResult<Response> {
        let (pipeline, &Exchange { head, query, route, segments, .. }) = (&self.server.pipeline, exchange);
        let access = route.access(user, head);
        exchange.trail.iter().for_each(|trail| trail.decided(access.is_allowed(&pipeline.catalog)));
        if let Some(question) = exchange.question {
            let call = match *route {
                Route::Resource { verb, address } if verb == question.verb() && address.subresource.is_empty() => {
                    pipeline.begin(user, "get", address)?
                }
                _ => return access.require(&pipeline.catalog).and(Err(ApiError::no_such_path())),
            };
            return self.answer(question, &call.recorded_in(exchange.trail.clone()), head, query).await;
        }
        if let ["apis", group, version, rest @ ..] | ["openapi", "v3", "apis", group, version, rest @ ..] = segments
            && let Some(service) = pipeline.remote_api(group, version)
        {
            access.require(&pipeline.catalog)?;
            // Everybody may read discovery's paths, and what lies below a version is not one of them.
            if matches!(access.subject, Subject::Path(_)) && !rest.is_empty() {
                return Err(ApiError::no_such_path());
            }
            return self.serve_aggregated(&service, user, head, body).await;
        }
        match route {
            Route::Resource { verb: "get" | "list", address }
                if pipeline.serves_metrics_at(address.group, address.version) =>
            {
                access.require(&pipeline.catalog)?;
                let options = query.list()?;
                let metrics = pipeline.resource_metrics(*address, &options.labels, &options.fields).await?;
                Ok(response::whole(200, "application/json", metrics.to_string()))
            }
            Route::Resource { verb, address } => {
                let call = pipeline.begin(user, verb, *address)?.recorded_in(exchange.trail.clone());
                if address.has_tail && address.subresource != "proxy" {
                    return Err(ApiError::no_such_path());
                }
                self.serve_resource(call, verb, head, query, body).await
            }
            Route::Path(segments) => {
                access.require(&pipeline.catalog)?;
                self.serve_path(head, segments, query).await
            }
        }
    }
}

/// A body that is passed on, or refused by its stated length, is never held.
fn cost(route: &Route<'_>, body: &Incoming) -> usize {
    let length = body.size_hint().upper().map_or(MAX_BYTES, |stated| stated.try_into().unwrap_or(usize::MAX));
    REQUEST_BYTES + if route.is_long_running() || length > MAX_BYTES { 0 } else { length * BODY_GROWTH }
}

/// A long list is encoded as it is sent, which is most of its cost.
fn seated_until_sent(response: Response, seat: Seat) -> Response {
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    let (sending, sent) = oneshot::channel::<()>();
    tokio::spawn(async move {
        let _ = tokio::time::timeout(LONGEST_SEATED, sent).await;
        drop(seat);
    });
    response::holding(response, sending)
}

fn set_header(response: &mut Response, name: &'static str, text: &str) {
    response
        .headers_mut()
        .extend(HeaderValue::from_str(text).map(|value| (http::HeaderName::from_static(name), value)));
}

fn origin(peer: &Peer, head: &Parts) -> Event {
    Event {
        request_uri: head.uri.path_and_query().map_or("/", |target| target.as_str()).into(),
        source_ips: vec![Str::from(peer.address.to_string())],
        user_agent: header_text(&head.headers, header::USER_AGENT).chars().take(1024).collect(),
        ..Event::default()
    }
}
