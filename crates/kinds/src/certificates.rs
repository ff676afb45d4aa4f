//! CertificateSigningRequests.

use keelson_api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition as Condition};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::error::X509Error;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

use crate::prelude::*;

const USAGES: &[&str] = &[
    "any",
    "cert sign",
    "client auth",
    "code signing",
    "content commitment",
    "crl sign",
    "decipher only",
    "digital signature",
    "email protection",
    "encipher only",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "key agreement",
    "key encipherment",
    "data encipherment",
    "microsoft sgc",
    "netscape sgc",
    "ocsp signing",
    "s/mime",
    "server auth",
    "signing",
    "timestamping",
];
const VERDICTS: [&str; 2] = ["Approved", "Denied"];
const FINAL_CONDITIONS: [&str; 3] = ["Approved", "Denied", "Failed"];

impl Strategy for CertificateSigningRequest {
    const NAME: Syntax = syntax::anything;
    const STATUS: Option<Status<Self>> = status!();
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        age(),
        text("SignerName", "Who is asked to sign.", |own| or_none(&own.spec.signer_name)),
        text("Requestor", "Who asks.", |own| own.spec.username.to_string()),
        text("RequestedDuration", "How long it should last.", |own| {
            or_none(commas(own.spec.expiration_seconds.map(|seconds| table::duration(seconds.into()))))
        }),
        text("Condition", "How far it has come.", |own| {
            let verdict = ["Denied", "Approved"].into_iter().find(|type_| has(own, type_)).unwrap_or("Pending");
            let (failed, issued) = (has(own, "Failed"), !own.status.certificate.0.is_empty());
            commas([Some(verdict), failed.then_some("Failed"), issued.then_some("Issued")].into_iter().flatten())
        }),
    ];

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        let Some(old) = old else {
            let (spec, user) = (&mut self.spec, context.user.clone());
            (spec.username, spec.uid, spec.groups, spec.extra) = (user.username, user.uid, user.groups, user.extra);
            return;
        };
        self.spec = old.spec.clone();
        let conditions = &mut self.status.conditions;
        if context.subresource == "approval" {
            self.status.certificate = old.status.certificate.clone();
        } else {
            keep_verdicts(conditions, &old.status.conditions);
        }
        for condition in conditions {
            if !condition.last_update_time.is_set() {
                condition.last_update_time = context.now;
            }
            if !condition.last_transition_time.is_set() {
                let same = old
                    .status
                    .conditions
                    .iter()
                    .find(|own| own.type_ == condition.type_ && own.status == condition.status);
                condition.last_transition_time = same.map_or(context.now, |own| own.last_transition_time);
            }
        }
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        if let Err(why) = check_request(&spec.request.0) {
            at.wrong("request", why);
        }
        at.not_empty("usages", &spec.usages);
        let mut usages = Seen::new();
        for (at, usage) in at.each("usages", &spec.usages) {
            at.one_of("", usage, USAGES);
            at.unique("", usage, &mut usages);
        }
        at.mandatory("signerName", &spec.signer_name, signer_name);
        at.at_least("expirationSeconds", spec.expiration_seconds, 600);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let (at, status) = (at.field("status"), &self.status);
        if status.conditions != old.status.conditions {
            conditions(at.field("conditions"), &status.conditions);
        }
        for type_ in FINAL_CONDITIONS.iter().filter(|type_| has(old, type_) && !has(self, type_)) {
            at.forbidden("conditions", format_args!("{type_} cannot be withdrawn"));
        }
        if status.certificate != old.status.certificate {
            if !old.status.certificate.0.is_empty() {
                at.forbidden("certificate", "may not change once it is issued");
            }
            if !status.certificate.0.is_empty() && !is_certificate_chain(&status.certificate.0) {
                at.wrong("certificate", "must be one or more PEM blocks of the type CERTIFICATE");
            }
        }
    }

    fn reset_fields(subresource: &str) -> FieldPaths {
        match subresource {
            "status" => &[&["spec"], &["status", "conditions"]],
            "approval" => &[&["spec"], &["status", "certificate"]],
            _ => &[&["spec"], &["status"]],
        }
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        (field == "spec.signerName").then(|| self.spec.signer_name.clone())
    }
}

fn has(request: &CertificateSigningRequest, type_: &str) -> bool {
    request.status.conditions.iter().any(|condition| condition.type_ == type_)
}

/// Only the `approval` subresource decides a request.
fn keep_verdicts(conditions: &mut Vec<Condition>, old: &[Condition]) {
    let is_verdict = |condition: &Condition| VERDICTS.contains(&condition.type_.as_str());
    let stored = || old.iter().filter(|condition| is_verdict(condition));
    if !conditions.iter().filter(|condition| is_verdict(condition)).eq(stored()) {
        conditions.retain(|condition| !is_verdict(condition));
        conditions.splice(..0, stored().cloned());
    }
}

fn conditions(at: At<'_>, conditions: &[Condition]) {
    let mut types = Seen::new();
    for (at, condition) in at.each("", conditions) {
        let type_ = condition.type_.as_str();
        at.present("type", type_);
        at.unique("type", type_, &mut types);
        at.choice(
            "status",
            &condition.status,
            if FINAL_CONDITIONS.contains(&type_) { &["True"] } else { metadata::CONDITION_STATES },
        );
        if VERDICTS.contains(&type_) && VERDICTS.iter().all(|verdict| types.contains(verdict)) {
            at.invalid("type", type_, "a request cannot be both approved and denied");
        }
    }
}

fn signer_name(name: &str) -> names::Verdict {
    let (domain, path) = name.split_once('/').ok_or("must be a domain and a path, as in example.com/signer")?;
    syntax::holds(name != "kubernetes.io/legacy-unknown", "may no longer be requested")?;
    syntax::holds(name.len() <= 571 && !domain.ends_with('.'), "must be no more than 571 characters")?;
    syntax::domain_name(domain)?;
    path.split('.').try_for_each(names::dns_subdomain)
}

fn check_request(text: &[u8]) -> names::Verdict {
    const SHAPE: &str = "must be a PEM block of the type CERTIFICATE REQUEST";
    let block = Pem::iter_from_buffer(text).next().and_then(Result::ok).ok_or(SHAPE)?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(|_| SHAPE)?;
    // A signature of a kind that we cannot check is left to the signer.
    let forged = request.verify_signature() == Err(X509Error::SignatureVerificationError);
    syntax::holds(!forged, "is not signed by the key that it holds")
}

fn is_certificate_chain(text: &[u8]) -> bool {
    let mut blocks = Pem::iter_from_buffer(text).peekable();
    blocks.peek().is_some()
        && blocks.all(|block| block.is_ok_and(|own| own.label == "CERTIFICATE" && own.parse_x509().is_ok()))
}
