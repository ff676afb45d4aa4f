//! The `token` subresource of a service account.

use keelson_api::authentication::v1::{BoundObjectReference, TokenRequest};
use keelson_api::core::v1::{Node, Pod, Secret};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiError, ApiResult, ObjectKey, Time};
use keelson_auth::ISSUER;
use serde_json::{Value, json};

use super::call::if_set;
use super::{Call, Pipeline};

const DEFAULT_SECONDS: i64 = 3600;

impl Pipeline {
    pub(super) async fn issue_token(&self, call: &Call, request: &mut TokenRequest) -> ApiResult<()> {
        let (account, now) = (self.existing(call).await?, Time::now());
        call.require(&*account, if_set(&request.metadata.uid), None)?;
        let ObjectKey { namespace, name } = &call.key;
        let mut private = json!({"namespace": namespace, "serviceaccount": identity(account.meta())});
        if let Some(bound) = &request.spec.bound_object_ref {
            self.bind_token(call, bound, &mut private)?;
        }
        if request.spec.audiences.is_empty() {
            request.spec.audiences.push(ISSUER.into());
        }
        let expires = now.plus_seconds(request.spec.expiration_seconds.unwrap_or(DEFAULT_SECONDS));
        let claims = json!({
            "iss": ISSUER,
            "sub": format!("system:serviceaccount:{namespace}:{name}"),
            "aud": request.spec.audiences,
            "iat": now.unix(),
            "nbf": now.unix(),
            "exp": expires.unix(),
            "jti": uuid::Uuid::new_v4().to_string(),
            "kubernetes.io": private,
        });
        (request.metadata.uid, request.metadata.creation_timestamp) = (account.meta().uid.clone(), now);
        request.status.expiration_timestamp = expires;
        if !call.options.dry_run {
            request.status.token = self.parts.tokens.sign(&claims).map_err(ApiError::internal)?.into();
        }
        Ok(())
    }

    /// Names in the claims the object that the token dies with.
    fn bind_token(&self, call: &Call, bound: &BoundObjectReference, private: &mut Value) -> ApiResult<()> {
        let key = ObjectKey::new(&call.key.namespace, &bound.name);
        let (claim, holder) = match (bound.api_version.as_str(), bound.kind.as_str()) {
            ("v1", "Pod") => {
                let pod = self.related::<Pod>(&key)?;
                if pod.spec.service_account_name != call.key.name {
                    return Err(ApiError::bad_request(format_args!("the pod {key} runs as another service account")));
                }
                if let Ok(node) = self.related::<Node>(&ObjectKey::new("", &pod.spec.node_name)) {
                    private["node"] = identity(&node.metadata);
                }
                ("pod", identity(&pod.metadata))
            }
            ("v1", "Secret") => ("secret", identity(&self.related::<Secret>(&key)?.metadata)),
            ("v1", "Node") => ("node", identity(&self.related::<Node>(&ObjectKey::new("", &bound.name))?.metadata)),
            _ => return Err(ApiError::bad_request("a token can be bound only to a v1 Pod, Secret or Node")),
        };
        if if_set(&bound.uid).is_some_and(|uid| holder["uid"] != **uid) {
            return Err(
                call.conflict(format_args!("the {} {} no longer has the UID {}", bound.kind, bound.name, bound.uid))
            );
        }
        private[claim] = holder;
        Ok(())
    }
}

fn identity(meta: &ObjectMeta) -> Value {
    json!({"name": meta.name, "uid": meta.uid})
}
