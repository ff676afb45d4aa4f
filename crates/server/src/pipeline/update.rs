use keelson_admission::Operation;
use keelson_api::coordination::v1::Lease;
use keelson_api::meta::v1::{ObjectMeta, StatusCause};
use keelson_api::{ApiError, ApiResult, Object, Shared};
use keelson_auth::Access;
use keelson_store::Mutation;

use super::call::{if_set, validate};
use super::delete::is_free_to_go;
use super::{Address, Call, Edit, Pipeline, ownership};

pub(crate) struct Updated {
    pub object: Shared,
    pub created: bool,
}

impl Pipeline {
    /// Every PUT and PATCH. The edit is made afresh whenever another write comes first.
    pub(crate) async fn update(&self, call: &Call, edit: &Edit) -> ApiResult<Updated> {
        call.record(|trail| match edit {
            Edit::Replace(object) => trail.sent_object(&**object),
            Edit::Json(patch)
            | Edit::Merge(patch)
            | Edit::Strategic(patch)
            | Edit::Apply { configuration: patch, .. } => trail.sent_patch(patch),
        });
        loop {
            if let Some(old) = self.current(call).await? {
                let new = if call.subresource == "scale" {
                    self.rescale(call, &*old, edit).await?
                } else {
                    edit.make(call, Some(&*old))?
                };
                if let Some(object) = self.replace(call, &old, new).await? {
                    return Ok(Updated { object: call.present(object)?, created: false });
                }
                continue;
            }
            let may_create = match edit {
                Edit::Replace(_) => call.endpoint.rules.policy().create_on_update,
                Edit::Apply { .. } => true,
                _ => false,
            };
            if !may_create || !call.subresource.is_empty() {
                return Err(call.not_found());
            }
            let mut new = edit.make(call, None)?;
            if let Some(uid) = if_set(&new.meta().uid) {
                return Err(call.conflict(format_args!("the object has the UID {uid}, but none of this name exists")));
            }
            new.meta_mut().resource_version.clear();
            self.authorize_creation(call)?;
            match self.insert(call, new).await {
                Err(error) if error.is_already_exists() => {}
                outcome => return outcome.map(|object| Updated { object, created: true }),
            }
        }
    }

    fn authorize_creation(&self, call: &Call) -> ApiResult<()> {
        let address = Address { name: &call.key.name, ..Address::of(&call.endpoint.resource, &call.key.namespace) };
        Access { user: &call.user, verb: "create", subject: address.subject() }.require(&self.catalog)
    }

    /// Gives nothing if another write came first.
    async fn replace(&self, call: &Call, old: &Shared, mut new: Box<dyn Object>) -> ApiResult<Option<Shared>> {
        let (endpoint, context) = (&call.endpoint, self.context(call));
        let request = self.admission_request(call, Operation::Update, &call.key.name, Some(&**old));
        check_version(call, &**old, new.meta())?;
        *new.type_meta_mut() = endpoint.type_meta.clone();
        // Admission has seen a write to the scale as a Scale.
        let is_admitted = call.subresource == "scale";
        if !is_admitted {
            self.admission().mutate(&request, &mut new).await?;
        }
        keep_system_metadata(old.meta(), new.meta_mut());
        self.check_grant(call, &*new, Some(&**old))?;
        endpoint.rules.prepare(&mut *new, Some(&**old), &context);
        let allocation = self.allocate(call, &mut *new, Some(&**old))?;
        validate(call, &*endpoint.rules, &*new, Some(&**old), &context)?;
        if !is_admitted {
            self.admission().validate(&request, &*new).await?;
        }

        // A custom object is compared as it is stored, so that writing it back brings it to the storage version.
        if endpoint.custom().is_none() && ownership::changes_nothing(&**old, &mut *new) {
            return Ok(Some(old.clone()));
        }
        if old.meta().is_deleting() && is_free_to_go(&*new) {
            return Ok(self.remove(call, old).await?.map(|_| new.into()));
        }
        if !self.claim(call, &allocation).await? {
            return Ok(None);
        }
        let mutation = if is_node_heartbeat(&**old, &*new) { Mutation::Renew } else { Mutation::Put };
        let stored = self.put(call, new, Some(old.meta().revision()), mutation).await;
        self.settle(call, &allocation, &stored).await;
        stored
    }
}

fn check_version(call: &Call, old: &dyn Object, new: &ObjectMeta) -> ApiResult<()> {
    let (resource, version) =
        (&call.endpoint.resource, if_set(&new.resource_version).filter(|&version| version != "0"));
    if version.is_none() && call.endpoint.rules.policy().update_needs_version {
        let cause = StatusCause {
            reason: "FieldValueInvalid".into(),
            message: "Invalid value: 0: must be specified for an update".into(),
            field: "metadata.resourceVersion".into(),
        };
        return Err(ApiError::invalid(&resource.group, &resource.plural, &new.name, vec![cause]));
    }
    call.require(old, None, version)
}

/// What only the server sets. A different UID or grace period stays, for validation to refuse.
fn keep_system_metadata(old: &ObjectMeta, new: &mut ObjectMeta) {
    new.resource_version = old.resource_version.clone();
    (new.generation, new.creation_timestamp) = (old.generation, old.creation_timestamp);
    new.deletion_timestamp = old.deletion_timestamp.or(new.deletion_timestamp);
    new.deletion_grace_period_seconds = new.deletion_grace_period_seconds.or(old.deletion_grace_period_seconds);
    if new.uid.is_empty() {
        new.uid = old.uid.clone();
    }
}

/// The one write that skips the disk: a node's Lease, with nothing new but the time.
fn is_node_heartbeat(old: &dyn Object, new: &dyn Object) -> bool {
    let (Some(old), Some(new)) = (old.downcast_ref::<Lease>(), new.downcast_ref::<Lease>()) else { return false };
    let mut renewed = old.clone();
    renewed.spec.renew_time = new.spec.renew_time;
    renewed.metadata.managed_fields = new.metadata.managed_fields.clone();
    old.metadata.namespace == "kube-node-lease" && renewed == *new
}
