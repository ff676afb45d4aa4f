//! How the other roles reach the API: in this process, or through `--kubeconfig`.

use std::{path::Path, sync::Arc};

use keelson_api::user::User;
use keelson_auth::{Authority, rbac};
use keelson_client::{Caches, Client, remote};
use keelson_controllers::SignToken;

use crate::api_role::ApiRole;

#[derive(Clone)]
pub enum Connection {
    Local(Arc<ApiRole>),
    Remote(remote::Connector),
}

impl Connection {
    pub fn through(kubeconfig: &Path) -> anyhow::Result<Self> {
        let connector = remote::Connector::load(kubeconfig)?;
        tracing::info!("using the API at {}", connector.url());
        Ok(Self::Remote(connector))
    }

    /// Through a kubeconfig, every component is that file's user.
    pub fn client(&self, user: User, manager: &str) -> Client {
        match self {
            Self::Local(api) => api.server.client(user, manager),
            Self::Remote(connector) => connector.client(manager),
        }
    }

    pub fn new_caches(&self) -> Caches {
        Caches::new(self.client(User::authenticated(rbac::CACHES, &[]), "keelson"))
    }

    pub fn authority(&self) -> Option<Arc<Authority>> {
        match self {
            Self::Local(api) => Some(api.authority.clone()),
            Self::Remote(_) => None,
        }
    }

    pub fn root_ca_pem(&self) -> &str {
        match self {
            Self::Local(api) => api.authority.certificate_pem(),
            Self::Remote(connector) => connector.authority_pem(),
        }
    }

    pub fn token_signer(&self) -> SignToken {
        let connection = self.clone();
        Arc::new(move |account, secret| match &connection {
            Self::Local(api) => api.tokens.sign_for_secret(account, secret).map_err(|error| error.to_string()),
            Self::Remote(_) => Err("Controllers that run apart from the API server lack its signing key; \
                                    use `kubectl create token`"
                .into()),
        })
    }
}
