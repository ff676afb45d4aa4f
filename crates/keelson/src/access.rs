//! The settings for who gets in, how fast, and what is recorded of it.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use keelson_auth::oidc::{ALGORITHMS, Provider};
use keelson_server::{AuditPolicy, Auditor, IdentityProvider, LogSettings};

use crate::settings::period;

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessSettings {
    /// How long Keelson's own certificates last, the administrator's among them. They renew after two thirds of it.
    #[arg(long, env = "KEELSON_CERTIFICATE_DURATION", value_name = "TIME", default_value = "8760h", value_parser = seconds)]
    pub certificate_duration: i64,

    /// The longest life of a certificate that is issued for a CertificateSigningRequest.
    #[arg(long, env = "KEELSON_CLUSTER_SIGNING_DURATION", value_name = "TIME", default_value = "8760h", value_parser = seconds)]
    pub cluster_signing_duration: i64,

    /// Accept the ID tokens of this OpenID Connect provider.
    #[arg(long, env = "KEELSON_OIDC_ISSUER_URL", value_name = "URL")]
    oidc_issuer_url: Option<String>,

    /// The audience that an ID token must have.
    #[arg(long, env = "KEELSON_OIDC_CLIENT_ID", value_name = "ID")]
    oidc_client_id: Option<String>,

    /// The authorities of the provider's server [default: those of the system].
    #[arg(long, env = "KEELSON_OIDC_CA_FILE", value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,

    /// The claim that names the user.
    #[arg(long, env = "KEELSON_OIDC_USERNAME_CLAIM", value_name = "CLAIM", default_value = "sub")]
    oidc_username_claim: String,

    /// Put before user names, or - for nothing [default: the issuer and #, but nothing for the claim email].
    #[arg(long, env = "KEELSON_OIDC_USERNAME_PREFIX", value_name = "TEXT")]
    oidc_username_prefix: Option<String>,

    /// The claim that lists the user's groups.
    #[arg(long, env = "KEELSON_OIDC_GROUPS_CLAIM", value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,

    /// Put before group names.
    #[arg(long, env = "KEELSON_OIDC_GROUPS_PREFIX", value_name = "TEXT")]
    oidc_groups_prefix: Option<String>,

    /// A claim that an ID token must have, with this value.
    #[arg(long, env = "KEELSON_OIDC_REQUIRED_CLAIM", value_name = "CLAIM=VALUE", value_parser = claim)]
    oidc_required_claim: Vec<(String, String)>,

    /// How an ID token may be signed.
    #[arg(long, env = "KEELSON_OIDC_SIGNING_ALGS", value_name = "NAMES", value_delimiter = ',', default_value = "RS256", value_parser = ALGORITHMS)]
    oidc_signing_algs: Vec<String>,

    /// An audit.k8s.io/v1 Policy, which says what the audit log records.
    #[arg(long, env = "KEELSON_AUDIT_POLICY_FILE", value_name = "FILE")]
    audit_policy_file: Option<PathBuf>,

    /// Where the audit log goes. - is the standard output.
    #[arg(long, env = "KEELSON_AUDIT_LOG_PATH", value_name = "FILE")]
    audit_log_path: Option<PathBuf>,

    /// The size at which the audit log is rotated.
    #[arg(long, env = "KEELSON_AUDIT_LOG_MAXSIZE", value_name = "MIB", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    audit_log_maxsize: u32,

    /// How many rotated audit logs are kept. 0 keeps all.
    #[arg(long, env = "KEELSON_AUDIT_LOG_MAXBACKUP", value_name = "COUNT", default_value_t = 0)]
    audit_log_maxbackup: usize,

    /// How long rotated audit logs are kept. 0 keeps them for ever.
    #[arg(long, env = "KEELSON_AUDIT_LOG_MAXAGE", value_name = "DAYS", default_value_t = 0)]
    audit_log_maxage: u32,

    /// With the next, how many requests are served at once. The priority levels share the sum, and 0 lifts the limit.
    #[arg(long, env = "KEELSON_MAX_REQUESTS_INFLIGHT", value_name = "COUNT", default_value_t = 400)]
    max_requests_inflight: u16,

    /// Added to --max-requests-inflight.
    #[arg(long, env = "KEELSON_MAX_MUTATING_REQUESTS_INFLIGHT", value_name = "COUNT", default_value_t = 200)]
    max_mutating_requests_inflight: u16,
}

fn seconds(text: &str) -> Result<i64, &'static str> {
    i64::try_from(period(text)?.as_secs()).ok().filter(|&seconds| seconds > 0).ok_or("write a time of a second or more")
}

fn claim(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(claim, value)| (claim.into(), value.into())).ok_or("write CLAIM=VALUE")
}

impl AccessSettings {
    pub fn seats(&self) -> Option<usize> {
        Some(usize::from(self.max_requests_inflight) + usize::from(self.max_mutating_requests_inflight))
            .filter(|&seats| seats > 0)
    }

    pub fn identity_provider(&self) -> anyhow::Result<Option<IdentityProvider>> {
        let (issuer, client_id) = match (self.oidc_issuer_url.clone(), self.oidc_client_id.clone()) {
            (None, None) => return Ok(None),
            (issuer, client_id) => {
                issuer.zip(client_id).context("--oidc-issuer-url and --oidc-client-id need each other")?
            }
        };
        ensure!(issuer.starts_with("https://"), "--oidc-issuer-url must start with https://");
        let read = |file: &PathBuf| {
            let pem =
                fs::read(file).map_err(anyhow::Error::from).and_then(|pem| Ok(keelson_auth::certificates_in(&pem)?));
            pem.with_context(|| format!("cannot use --oidc-ca-file {}", file.display()))
        };
        let provider = Provider {
            issuer,
            client_id,
            username_claim: self.oidc_username_claim.clone(),
            username_prefix: self.oidc_username_prefix.clone().filter(|prefix| !prefix.is_empty()),
            groups_claim: self.oidc_groups_claim.clone(),
            groups_prefix: self.oidc_groups_prefix.clone().unwrap_or_default(),
            required_claims: self.oidc_required_claim.clone(),
            algorithms: self.oidc_signing_algs.clone(),
        };
        Ok(Some(IdentityProvider::new(
            provider,
            self.oidc_ca_file.as_ref().map(read).transpose()?.unwrap_or_default().into(),
        )))
    }

    pub fn auditor(&self) -> anyhow::Result<Option<Arc<Auditor>>> {
        let (policy_file, path) = match (&self.audit_policy_file, &self.audit_log_path) {
            (None, None) => return Ok(None),
            (policy, log) => {
                policy.as_ref().zip(log.as_ref()).context("--audit-policy-file and --audit-log-path need each other")?
            }
        };
        let policy = fs::read(policy_file).map_err(|why| why.to_string()).and_then(|text| AuditPolicy::parse(&text));
        let policy = policy.map_err(|why| anyhow!("cannot use the audit policy {}: {why}", policy_file.display()))?;
        let settings = LogSettings {
            path: path.clone(),
            largest_bytes: u64::from(self.audit_log_maxsize) << 20,
            most_kept: Some(self.audit_log_maxbackup).filter(|&count| count > 0),
            longest_kept: (self.audit_log_maxage > 0).then(|| Duration::from_hours(24) * self.audit_log_maxage),
        };
        Auditor::open(policy, settings)
            .map(Some)
            .with_context(|| format!("cannot open the audit log {}", path.display()))
    }
}
