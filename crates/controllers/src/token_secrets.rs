//! Fills the Secrets that ask for a service account's long-lived token, and deletes them with the account.

use std::sync::Arc;

use keelson_api::core::v1::{Secret, ServiceAccount};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ObjectKey, Served};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Action, Plan, Step};

const TYPE: &str = "kubernetes.io/service-account-token";
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

/// Signs the token of an account that a Secret is to hold, or says why it cannot.
pub type SignToken = Arc<dyn Fn(&ServiceAccount, &Secret) -> Result<String, String> + Send + Sync>;

pub async fn run(executor: Executor, sign: SignToken, root_ca_pem: String) {
    let (secrets, accounts) = (executor.caches.of::<Secret>(), executor.caches.of::<ServiceAccount>());
    tokio::join!(secrets.synced(), accounts.synced());
    let queue = WorkQueue::default();
    let keys = queue.clone();
    secrets.on_change(move |_, new| keys.add_all(new.filter(|new| new.type_ == TYPE).map(|new| new.metadata.key())));
    let (keys, all) = (queue.clone(), secrets.clone());
    accounts.on_change(move |old, new| {
        if let (Some(gone), None) = (old, new) {
            let tokens = all.in_namespace(&gone.metadata.namespace).into_iter().filter(|secret| secret.type_ == TYPE);
            keys.add_all(tokens.map(|secret| secret.metadata.key()));
        }
    });
    let plan = move |key: &ObjectKey| match secrets.get(key) {
        Some(secret) if secret.type_ == TYPE && !secret.metadata.is_deleting() => {
            plan(&secret, accounts.get(&account_key(&secret)).as_deref(), &sign, &root_ca_pem)
        }
        _ => Plan::default(),
    };
    executor.drive(&queue, plan).await;
}

fn account_key(secret: &Secret) -> ObjectKey {
    ObjectKey::new(&secret.metadata.namespace, secret.metadata.annotations.text(ACCOUNT_NAME))
}

fn plan(secret: &Secret, account: Option<&ServiceAccount>, sign: &SignToken, root_ca_pem: &str) -> Plan {
    let uid = secret.metadata.annotations.text(ACCOUNT_UID);
    let Some(account) = account.filter(|account| uid.is_empty() || account.metadata.uid == uid) else {
        // The account may have been made a moment before its Secret.
        let confirm = account.map_or(Action::ConfirmAbsent, |other| Action::ConfirmPresent(other.metadata.uid.clone()));
        return Plan::at_once([Step::new(ServiceAccount::resource(), account_key(secret), confirm)])
            .then([Step::delete_unchanged(Secret::resource(), &secret.metadata, DeleteOptions::default())]);
    };
    let mut filled = secret.clone();
    if secret.data.get("token").is_none_or(|token| token.0.is_empty()) {
        match sign(account, secret) {
            Ok(token) => _ = filled.data.insert("token", token.as_str()),
            Err(why) => {
                return Plan::at_once([Step::warn(Secret::resource(), &secret.metadata, "FailedToSignToken", why)]);
            }
        }
    }
    filled.data.extend([("ca.crt", root_ca_pem), ("namespace", secret.metadata.namespace.as_str())]);
    filled.metadata.annotations.insert(ACCOUNT_UID, account.metadata.uid.clone());
    Plan::at_once((filled != *secret).then(|| Step::update(filled)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{describe, object};

    #[test]
    fn a_secret_is_filled_once_and_goes_with_its_account() {
        let check = |uid: &str, data: &str, exists: bool, expected: &str| {
            let annotations = format!("annotations: {{{ACCOUNT_NAME}: robot, {ACCOUNT_UID}: '{uid}'}}");
            let (secret, account) = (object("s", &annotations, &format!("data: {{{data}}}")), object("robot", "", ""));
            let sign: SignToken = Arc::new(|account, _| Ok(format!("for-{}", account.metadata.name)));
            let text = describe(&plan(&secret, exists.then_some(&account), &sign, "CA"), |written| {
                String::from_utf8(written.downcast_ref::<Secret>().unwrap().data.get("token").unwrap().0.clone())
                    .unwrap()
            });
            assert_eq!(text, expected);
        };
        check("", "", true, "update s for-robot");
        check("robot", "token: b2xk", true, "update s old");
        check("robot", "token: b2xk, ca.crt: Q0E=, namespace: ''", true, "");
        check("earlier", "", true, "confirm robot; delete s");
        check("", "", false, "confirm robot; delete s");
    }
}
