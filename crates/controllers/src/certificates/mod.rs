//! Approves nodes' requests for certificates, signs approved requests, and removes old ones.

mod signers;

use std::sync::Arc;

use keelson_api::addresses::node_server_name;
use keelson_api::authorization::v1::ResourceAttributes;
use keelson_api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition as Condition};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::user::User;
use keelson_api::{ApiResult, ByteString, ObjectKey, Served, Time};
use keelson_auth::{Authority, Validity};
use keelson_client::{Client, WorkQueue};

use crate::executor::{Executor, WORKERS};
use crate::plan::{Plan, Step};

const SETTLED_SECONDS: i64 = 3600;
const PENDING_SECONDS: i64 = 24 * 3600;
/// The binding that lets a node join may come after its request.
const REVIEW_AGAIN_SECONDS: i64 = 30;

#[derive(Clone)]
pub struct Signer {
    pub authority: Arc<Authority>,
    /// A request can ask for less.
    pub longest_seconds: i64,
}

/// Without a signer, requests to the built-in signers fail, and say why.
pub async fn run(executor: Executor, signer: Option<Signer>) {
    let (requests, queue) = (executor.caches.of::<CertificateSigningRequest>(), WorkQueue::default());
    let keys = queue.clone();
    requests.on_change(move |_, new| new.into_iter().for_each(|request| keys.add(request.metadata.key())));
    let shared = Arc::new((executor.clone(), queue.clone(), requests, signer));
    let reconcile = |key: ObjectKey| {
        let shared = shared.clone();
        async move {
            let (executor, queue, requests, signer) = &*shared;
            let Some(request) = requests.get(&key) else { return Ok(()) };
            let is_entitled = is_entitled(&executor.client, &request).await?;
            executor.execute_for(queue, key, plan(&request, is_entitled, signer.as_ref(), Time::now())).await
        }
    };
    queue.run(executor.name, WORKERS, reconcile).await;
}

fn has(request: &CertificateSigningRequest, types: &[&str]) -> bool {
    request.status.conditions.iter().any(|condition| types.contains(&condition.type_.as_str()))
}

/// For an undecided request for a node's certificate, whether its author may have it unasked.
async fn is_entitled(client: &Client, request: &CertificateSigningRequest) -> ApiResult<Option<bool>> {
    let spec = &request.spec;
    let is_open = [signers::NODE_CLIENT, signers::NODE_SERVING].contains(&spec.signer_name.as_str())
        && !has(request, &["Approved", "Denied", "Failed"]);
    let Some(asked) = is_open.then(|| signers::examine(spec).ok()).flatten() else { return Ok(None) };
    let renews = asked.common_name == spec.username;
    let author = User {
        username: spec.username.clone(),
        uid: spec.uid.clone(),
        groups: spec.groups.clone(),
        extra: spec.extra.clone(),
    };
    if spec.signer_name == signers::NODE_SERVING {
        // A node could lie about its addresses, so a request for any but its own special name waits for a person.
        let is_own = author.as_node().is_some_and(|node| renews && asked.sole_host == Some(node_server_name(node)));
        return Ok(is_own.then_some(true));
    }
    for subresource in renews.then_some("selfnodeclient").into_iter().chain(["nodeclient"]) {
        let resource = CertificateSigningRequest::resource();
        let (group, resource, subresource) = (resource.group.clone(), resource.plural.clone(), subresource.into());
        let attributes =
            ResourceAttributes { verb: "create".into(), group, resource, subresource, ..Default::default() };
        if client.is_allowed(&author, attributes).await? {
            return Ok(Some(true));
        }
    }
    Ok(Some(false))
}

fn plan(request: &CertificateSigningRequest, is_entitled: Option<bool>, signer: Option<&Signer>, now: Time) -> Plan {
    let with = |type_: &str, reason: &str, message: &str| {
        let [type_, status, reason, message] = [type_, "True", reason, message].map(Into::into);
        let mut request = request.clone();
        request.status.conditions.push(Condition { type_, status, reason, message, ..Condition::default() });
        request
    };
    let is_settled = has(request, &["Denied", "Failed"]) || !request.status.certificate.0.is_empty();
    if is_entitled == Some(true) {
        let approved = with("Approved", "AutoApproved", "The requester may have this node's certificate");
        return Plan::at_once([Step::update_subresource("approval", approved)]);
    }
    if !is_settled && has(request, &["Approved"]) && signers::ALL.contains(&request.spec.signer_name.as_str()) {
        let mut signed = request.clone();
        match sign(request, signer, now) {
            Ok(certificate) => signed.status.certificate = ByteString(certificate.into_bytes()),
            Err(why) => signed = with("Failed", "SignerValidationFailure", &why),
        }
        return Plan::at_once([Step::update_status(signed)]);
    }
    let changed = request.status.conditions.iter().map(|condition| condition.last_update_time);
    let end = changed.fold(request.metadata.creation_timestamp, Time::max).plus_seconds(if is_settled {
        SETTLED_SECONDS
    } else {
        PENDING_SECONDS
    });
    if end <= now {
        return Plan::at_once([Step::delete_unchanged(
            CertificateSigningRequest::resource(),
            &request.metadata,
            DeleteOptions::default(),
        )]);
    }
    Plan::default().again_at(Some(if is_entitled.is_some() { now.plus_seconds(REVIEW_AGAIN_SECONDS) } else { end }))
}

fn sign(request: &CertificateSigningRequest, signer: Option<&Signer>, now: Time) -> Result<String, String> {
    let Signer { authority, longest_seconds } =
        signer.ok_or("these controllers do not have the key of the cluster's authority")?;
    let seconds =
        request.spec.expiration_seconds.map_or(*longest_seconds, |wanted| i64::from(wanted).min(*longest_seconds));
    let certified =
        authority.certify(&signers::examine(&request.spec)?, &request.spec.usages, Validity { issued: now, seconds });
    certified.map_err(|why| format!("it cannot be signed: {why}"))
}
