//! The expressions of admission webhooks and policies, and the variables that they see.

use std::cell::OnceCell;
use std::sync::{Arc, LazyLock};

use keelson_api::admission::v1::AdmissionRequest;
use keelson_api::admissionregistration::v1::ValidatingAdmissionPolicySpec;
use keelson_api::core::v1::Namespace;
use keelson_api::reflect::Struct;
use keelson_api::user::User;
use keelson_api::{Str, format_str};
use serde_json::Value as Json;

use crate::library::authorizer::Question;
use crate::{Authorizer, Bindings, Budget, Check, Environment, Error, Program, Shape, Type, Value};

/// A program, or why there is none.
pub type Compiled = Result<Program, String>;

static COMMON: LazyLock<Environment> = LazyLock::new(|| {
    let type_of = |message: &dyn Struct| Shape::of_struct(message.info()).type_();
    Environment::default()
        .with("request", type_of(&AdmissionRequest::default()))
        .with("namespaceObject", type_of(&Namespace::default()))
});

fn with_objects(type_: Type) -> Environment {
    COMMON.clone().with("object", type_.clone()).with("oldObject", type_)
}

fn with_authorizer(environment: Environment) -> Environment {
    environment
        .with("authorizer", Type::Opaque("Authorizer"))
        .with("authorizer.requestResource", Type::Opaque("ResourceCheck"))
}

/// A webhook's match condition.
pub fn match_condition(text: &str) -> Compiled {
    with_authorizer(with_objects(Type::Dyn)).compile_as(text, &[Type::Bool])
}

/// The expressions of a ValidatingAdmissionPolicy, in the order of its lists.
pub struct Policy {
    pub match_conditions: Vec<Compiled>,
    pub variables: Vec<(Str, Compiled)>,
    /// Each with the expression for its message, if it has one.
    pub validations: Vec<(Compiled, Option<Compiled>)>,
    pub audit_annotations: Vec<Compiled>,
}

impl Policy {
    /// A policy runs with objects and parameters of type `dyn`. Their real types serve to warn of mistakes.
    pub fn compile(spec: &ValidatingAdmissionPolicySpec, object: Type, params: Type) -> Self {
        let mut for_messages = with_objects(object);
        if spec.param_kind.is_some() {
            for_messages = for_messages.with("params", params);
        }
        let mut full = with_authorizer(for_messages.clone());
        let condition = |environment: &Environment, text: &str| environment.compile_as(text, &[Type::Bool]);
        let match_conditions = spec.match_conditions.iter().map(|own| condition(&full, &own.expression)).collect();
        let mut variables = Vec::new();
        for variable in &spec.variables {
            let (name, compiled) = (format_str!("variables.{}", variable.name), full.compile(&variable.expression));
            let type_ = compiled.as_ref().map_or(Type::Dyn, |program| plain(program.result()));
            (full, for_messages) = (full.with(&name, type_.clone()), for_messages.with(&name, type_));
            variables.push((name, compiled));
        }
        let message = |text: &str| (!text.is_empty()).then(|| for_messages.compile_as(text, &[Type::String]));
        let validations = spec.validations.iter();
        let annotations = spec.audit_annotations.iter();
        Self {
            match_conditions,
            variables,
            validations: validations
                .map(|own| (condition(&full, &own.expression), message(&own.message_expression)))
                .collect(),
            audit_annotations: annotations
                .map(|own| full.compile_as(&own.value_expression, &[Type::String, Type::Null]))
                .collect(),
        }
    }
}

/// A variable keeps only as much of its type as JSON could have.
fn plain(type_: &Type) -> Type {
    match type_ {
        Type::Container(container, parts) if !type_.admits_null() => {
            Type::Container(*container, parts.iter().map(plain).collect())
        }
        Type::Container(..) | Type::Opaque(_) | Type::Object(_) | Type::Type => Type::Dyn,
        _ => type_.clone(),
    }
}

/// One request, as JSON. A part is read when an expression first names it.
pub struct Facts<'a> {
    parts: [(&'static str, &'a Json, OnceCell<Value>); 4],
    user: &'a User,
    authorizer: &'a dyn Authorizer,
}

impl<'a> Facts<'a> {
    /// `request` has the fields of an AdmissionRequest. What is absent is null.
    pub fn new(
        [request, object, old_object, namespace]: [&'a Json; 4],
        user: &'a User,
        authorizer: &'a dyn Authorizer,
    ) -> Self {
        let parts =
            [("request", request), ("object", object), ("oldObject", old_object), ("namespaceObject", namespace)];
        Self { parts: parts.map(|(name, json)| (name, json, OnceCell::new())), user, authorizer }
    }

    fn question(&self, check: Check) -> Value {
        Value::Question(Arc::new(Question { user: Arc::new(self.user.clone()), check }))
    }

    fn own_resource(&self) -> Check {
        let text = |pointer: &str| self.parts[0].1.pointer(pointer).and_then(Json::as_str).unwrap_or_default().into();
        Check {
            group: text("/requestResource/group"),
            resource: text("/requestResource/resource"),
            subresource: text("/requestSubResource"),
            namespace: text("/namespace"),
            name: text("/name"),
            ..Check::default()
        }
    }
}

impl Bindings for Facts<'_> {
    fn value(&self, name: &str, _: &Budget) -> Option<Result<Value, Error>> {
        Some(Ok(match name {
            "authorizer" => self.question(Check::default()),
            "authorizer.requestResource" => self.question(self.own_resource()),
            _ => {
                let (_, json, read) = self.parts.iter().find(|(known, ..)| *known == name)?;
                read.get_or_init(|| Value::from(*json)).clone()
            }
        }))
    }

    fn authorizer(&self) -> Option<&dyn Authorizer> {
        Some(self.authorizer)
    }
}

/// A request, with one set of parameters and a policy's variables. Each of those is evaluated once, if at all.
pub struct Scope<'a> {
    facts: &'a Facts<'a>,
    params: Value,
    variables: &'a [(Str, Compiled)],
    known: Vec<OnceCell<Result<Value, Error>>>,
}

impl<'a> Scope<'a> {
    pub fn new(facts: &'a Facts<'a>, params: &Json, policy: &'a Policy) -> Self {
        let variables = &policy.variables;
        Self { facts, params: params.into(), variables, known: vec![OnceCell::new(); variables.len()] }
    }
}

impl Bindings for Scope<'_> {
    fn value(&self, name: &str, budget: &Budget) -> Option<Result<Value, Error>> {
        let Some(at) = self.variables.iter().position(|(known, _)| known == name) else {
            return if name == "params" { Some(Ok(self.params.clone())) } else { self.facts.value(name, budget) };
        };
        // The first variable of a name can only refer to ones before it, so none waits for itself.
        let evaluate = || self.variables[at].1.as_ref().map_err(Error::new)?.evaluate(self, budget);
        Some(self.known[at].get_or_init(evaluate).clone())
    }

    fn authorizer(&self) -> Option<&dyn Authorizer> {
        self.facts.authorizer()
    }
}

/// Takes each condition with its text. One that is false settles the matter, even if others fail.
pub fn all_hold<'a>(
    conditions: impl Iterator<Item = (&'a str, &'a Compiled)>,
    bindings: &dyn Bindings,
) -> Result<bool, String> {
    let (budget, mut failures) = (Budget::for_match_conditions(), Vec::new());
    for (text, compiled) in conditions {
        match holds(text, compiled, bindings, &budget) {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(why) => failures.push(why),
        }
    }
    if failures.is_empty() { Ok(true) } else { Err(failures.join("; ")) }
}

/// The error quotes the text, in the words that clients know.
pub fn holds(text: &str, compiled: &Compiled, bindings: &dyn Bindings, budget: &Budget) -> Result<bool, String> {
    let program = compiled.as_ref().map_err(|why| format!("compilation error: {why}"))?;
    program.holds(bindings, budget).map_err(|why| format!("expression '{}' resulted in error: {why}", text.trim()))
}
