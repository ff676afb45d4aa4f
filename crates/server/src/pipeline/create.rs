use keelson_admission::{Operation, inert_warning};
use keelson_api::{ApiError, ApiResult, Object, Shared, Time, format_str, names};
use keelson_store::Mutation;

use super::call::validate;
use super::{Call, Pipeline, ownership};

/// How often a create picks another name, address or port when its pick was taken.
const ATTEMPTS: usize = 8;

impl Pipeline {
    /// Every POST. Gives what was stored, or the body as the action completed it.
    pub(crate) async fn create(&self, call: &Call, mut body: Box<dyn Object>) -> ApiResult<Shared> {
        call.record(|trail| trail.sent_object(&*body));
        if body.meta().name.is_empty() {
            body.meta_mut().name = call.key.name.clone();
        }
        call.place(&mut *body)?;
        if call.subresource.is_empty() && call.endpoint.facts.verbs.contains(&"get") {
            call.endpoint.rules.set_defaults(&mut *body);
            ownership::record_update(call, None, &mut *body);
            return self.insert(call, body).await;
        }
        self.admit_transient(call, &mut body).await?;
        if let Some(binding) = body.downcast_ref() {
            self.bind(call, binding).await?;
        } else if let Some(eviction) = body.downcast_ref() {
            self.evict(call, eviction).await?;
        } else if let Some(request) = body.downcast_mut() {
            self.issue_token(call, request).await?;
        } else {
            self.review(call, &mut *body).await?;
        }
        Ok(body.into())
    }

    /// Stores a new object that has its defaults and its owners.
    pub(super) async fn insert(&self, call: &Call, mut object: Box<dyn Object>) -> ApiResult<Shared> {
        let (endpoint, context) = (&call.endpoint, self.context(call));
        *object.type_meta_mut() = endpoint.type_meta.clone();
        let meta = object.meta_mut();
        (meta.deletion_timestamp, meta.deletion_grace_period_seconds) = (None, None);
        let known_as = if meta.name.is_empty() { meta.generate_name.clone() } else { meta.name.clone() };
        self.require_lasting(endpoint, &known_as)?;
        let request = self.admission_request(call, Operation::Create, &known_as, None);
        self.admission().mutate(&request, &mut object).await?;
        self.check_grant(call, &*object, None)?;

        // A webhook may have named it.
        let mut name = object.meta().name.clone();
        let generates_name = name.is_empty() && !object.meta().generate_name.is_empty();
        for _ in 0..ATTEMPTS {
            // A copy has no spare capacity, which suits what is kept for long.
            let mut attempt = object.clone_object();
            let meta = attempt.meta_mut();
            (meta.uid, meta.creation_timestamp) = (format_str!("{}", uuid::Uuid::new_v4()), Time::now());
            if generates_name {
                name = names::generate(&meta.generate_name);
                meta.name = name.clone();
            }
            endpoint.rules.prepare(&mut *attempt, None, &context);
            let allocation = self.allocate(call, &mut *attempt, None)?;
            validate(call, &*endpoint.rules, &*attempt, None, &context)?;
            self.admission().validate(&request, &*attempt).await?;
            if attempt.meta().revision() != 0 {
                return Err(ApiError::new(500, "", "resourceVersion should not be set on objects to be created"));
            }
            if !self.claim(call, &allocation).await? {
                continue;
            }
            let stored = self.put(call, attempt, None, Mutation::Put).await;
            self.settle(call, &allocation, &stored).await;
            match stored? {
                Some(stored) => {
                    self.confirm_lasting(endpoint, &stored).await?;
                    call.warn(inert_warning(&endpoint.resource));
                    return Ok(stored);
                }
                None if generates_name => {}
                None => return Err(ApiError::already_exists(&endpoint.resource, &name)),
            }
        }
        Err(ApiError::conflict(&endpoint.resource, &name, "every name or address that was tried was taken")
            .retry_after(1))
    }
}
