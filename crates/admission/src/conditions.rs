//! The match conditions of webhooks.

use keelson_api::admissionregistration::v1::MatchCondition;

use crate::Request;
use crate::review::Review;

pub(crate) fn all_hold(conditions: &[MatchCondition], _: &Request<'_>, _: &Review) -> Result<bool, String> {
    if conditions.is_empty() { Ok(true) } else { Err("Keelson cannot evaluate match conditions yet".into()) }
}
