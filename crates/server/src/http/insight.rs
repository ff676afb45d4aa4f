//! `/keelson/v1/QUESTION/PATH` asks about the object at `PATH`. Audit and fairness see a request for that object.

use std::borrow::Cow;

use http::{header, request::Parts};
use keelson_api::{ApiError, ApiResult};

use super::Front;
use super::media::header_text;
use super::query::Query;
use super::response::{self, Response};
use crate::pipeline::Call;

#[derive(Clone, Copy)]
pub(super) enum Question {
    Why,
    History,
    Rollback,
}

impl Question {
    /// Splits it off the start of a path.
    pub(super) fn in_path<'a, 'b>(segments: &'a [Cow<'b, str>]) -> (Option<Self>, &'a [Cow<'b, str>]) {
        let Some((start, rest)) = segments.split_first_chunk() else { return (None, segments) };
        match start.each_ref().map(|segment| &**segment) {
            ["keelson", "v1", "why"] => (Some(Self::Why), rest),
            ["keelson", "v1", "history"] => (Some(Self::History), rest),
            ["keelson", "v1", "rollback"] => (Some(Self::Rollback), rest),
            _ => (None, segments),
        }
    }

    pub(super) fn verb(self) -> &'static str {
        if matches!(self, Self::Rollback) { "update" } else { "get" }
    }
}

impl Front {
    /// `call` may get the object.
    pub(super) async fn answer(
        &self,
        question: Question,
        call: &Call,
        head: &Parts,
        query: &Query<'_>,
    ) -> ApiResult<Response> {
        let pipeline = &self.server.pipeline;
        let answer = match question {
            Question::Why => serde_json::to_vec(&pipeline.why(call).await?),
            Question::History => serde_json::to_vec(&pipeline.history(call, query.value("before")?).await?),
            Question::Rollback => {
                let to = query
                    .value("to")?
                    .ok_or_else(|| ApiError::bad_request("the parameter `to` must name a revision"))?;
                let options = query.write("UpdateOptions", header_text(&head.headers, header::USER_AGENT))?;
                serde_json::to_vec(&pipeline.roll_back(call, to, options).await?)
            }
        };
        Ok(response::whole(200, "application/json", answer.map_err(ApiError::internal)?))
    }
}
