//! Events, in the core group where they are stored and in `events.k8s.io`.

use keelson_api::core::v1::{Event, EventSeries};
use keelson_api::events::v1 as modern;
use keelson_api::{Object, Served};

use crate::Conversion;
use crate::adapter::typed;
use crate::prelude::*;

const POLICY: Policy = Policy { ignores_propagation: true, ..CREATE_ON_UPDATE };

/// Both versions show the same table. `$stored` gives the core form of an event.
macro_rules! columns {
    ($stored:expr) => {
        &[
            timed("Last Seen", "How long ago it last happened.", |own, now| {
                table::since(last_seen(&$stored(own)), now)
            }),
            text("Type", "Normal or Warning.", |own| own.type_.to_string()),
            text("Reason", "What happened, in a word.", |own| own.reason.to_string()),
            text("Object", "What it happened to.", |own| subject(&$stored(own))),
            wide(text("Subobject", "The part concerned.", |own| $stored(own).involved_object.field_path.to_string())),
            wide(text("Source", "Who reported it.", |own| source(&$stored(own)))),
            text("Message", "What happened.", |own| $stored(own).message.trim().into()),
            wide(timed("First Seen", "How long ago it began.", |own, now| {
                table::since(first_seen(&$stored(own)), now)
            })),
            wide(integer("Count", "How often it happened.", |own| occurrences(&$stored(own)).into())),
            wide(name()),
        ]
    };
}

impl Strategy for Event {
    const POLICY: Policy = POLICY;
    const NAME: Syntax = names::path_segment;
    const QUALIFIED_FINALIZERS: bool = false;
    const COLUMNS: &'static [TableColumn<Self>] = columns!(Self::clone);

    fn validate(&self, at: At<'_>) {
        validate(at, self, "reportingComponent");
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        let value = match field {
            "reason" => &self.reason,
            "type" => &self.type_,
            "source" if !self.source.component.is_empty() => &self.source.component,
            "source" | "reportingComponent" => &self.reporting_component,
            _ => return reference_field(&self.involved_object, field.strip_prefix("involvedObject.")?),
        };
        Some(value.clone())
    }
}

impl Strategy for modern::Event {
    const POLICY: Policy = POLICY;
    const COLUMNS: &'static [TableColumn<Self>] = columns!(to_core);

    fn conversion() -> Option<Conversion> {
        Some(Conversion {
            stored_as: Event::resource(),
            to_stored: |event| -> Box<dyn Object> { Box::new(to_core(typed(event))) },
            from_stored: |event| -> Box<dyn Object> { Box::new(from_core(typed(event))) },
        })
    }

    fn validate(&self, at: At<'_>) {
        validate(at, &to_core(self), "reportingController");
        if let Some((at, series)) = at.some("series", &self.series) {
            at.at_least("count", series.count, 2);
            if !series.last_observed_time.is_set() {
                at.missing("lastObservedTime");
            }
        }
    }

    fn validate_create(&self, at: At<'_>) {
        if !self.event_time.is_set() {
            at.missing("eventTime");
        }
        if self.type_ != "Normal" && self.type_ != "Warning" {
            at.invalid("type", &self.type_, "must be Normal or Warning");
        }
        for (field, set) in [
            ("firstTimestamp", self.deprecated_first_timestamp.is_set()),
            ("lastTimestamp", self.deprecated_last_timestamp.is_set()),
            ("count", self.deprecated_count != 0),
            ("source", self.deprecated_source != Default::default()),
        ] {
            if set {
                at.wrong(field, "is deprecated and may not be set in a new event");
            }
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("involvedObject", &self.regarding, &old.regarding);
        at.immutable("related", &self.related, &old.related);
        at.immutable("reason", &self.reason, &old.reason);
        at.immutable("message", &self.note, &old.note);
        at.immutable("type", &self.type_, &old.type_);
        at.immutable("action", &self.action, &old.action);
        at.immutable("eventTime", &self.event_time, &old.event_time);
        at.immutable("reportingController", &self.reporting_controller, &old.reporting_controller);
        at.immutable("reportingInstance", &self.reporting_instance, &old.reporting_instance);
        at.immutable("source", &self.deprecated_source, &old.deprecated_source);
        at.immutable("firstTimestamp", &self.deprecated_first_timestamp, &old.deprecated_first_timestamp);
        at.immutable("lastTimestamp", &self.deprecated_last_timestamp, &old.deprecated_last_timestamp);
        at.immutable("count", &self.deprecated_count, &old.deprecated_count);
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        match field {
            "reason" => Some(self.reason.clone()),
            "type" => Some(self.type_.clone()),
            "reportingController" => Some(self.reporting_controller.clone()),
            _ => reference_field(&self.regarding, field.strip_prefix("regarding.")?),
        }
    }
}

/// `reporter` is the name of a field that the two versions name differently.
fn validate(at: At<'_>, event: &Event, reporter: &str) {
    let (own, involved) = (event.metadata.namespace.as_str(), &event.involved_object.namespace);
    let is_modern = event.event_time.is_set();
    let fits = if involved.is_empty() {
        own == "default" || is_modern && own == "kube-system"
    } else {
        is_modern || own == involved
    };
    if !fits {
        at.invalid("involvedObject.namespace", involved, "does not match event.namespace");
    }
    if !is_modern {
        return;
    }
    at.present(reporter, &event.reporting_component);
    at.syntax(reporter, &event.reporting_component, names::qualified_name);
    for (field, value) in
        [("reportingInstance", &event.reporting_instance), ("action", &event.action), ("reason", &event.reason)]
    {
        at.mandatory(field, value, |text| syntax::holds(text.len() <= 128, "must be no more than 128 characters"));
    }
    at.syntax("message", &event.message, |text| {
        syntax::holds(text.len() <= 1024, "must be no more than 1024 characters")
    });
}

fn reference_field(reference: &keelson_api::core::v1::ObjectReference, field: &str) -> Option<Str> {
    let value = match field {
        "apiVersion" => &reference.api_version,
        "kind" => &reference.kind,
        "namespace" => &reference.namespace,
        "name" => &reference.name,
        "uid" => &reference.uid,
        "resourceVersion" => &reference.resource_version,
        "fieldPath" => &reference.field_path,
        _ => return None,
    };
    Some(value.clone())
}

/// Writes both conversions from one list of fields, each as its core name and its newer one.
macro_rules! conversions {
    ($($core:ident $modern:ident),*) => {
        fn to_core(event: &modern::Event) -> Event {
            let series = event.series.as_ref().map(|own| EventSeries { count: own.count, last_observed_time: own.last_observed_time });
            Event { series: series.map(Box::new), $($core: event.$modern.clone()),* }
        }

        fn from_core(event: &Event) -> modern::Event {
            let series = event.series.as_ref();
            let series = series.map(|own| modern::EventSeries { count: own.count, last_observed_time: own.last_observed_time });
            modern::Event { series: series.map(Box::new), $($modern: event.$core.clone()),* }
        }
    };
}

conversions! {
    type_meta type_meta, metadata metadata, involved_object regarding, related related, reason reason, message note,
    type_ type_, action action, event_time event_time, reporting_component reporting_controller,
    reporting_instance reporting_instance, source deprecated_source, first_timestamp deprecated_first_timestamp,
    last_timestamp deprecated_last_timestamp, count deprecated_count
}

fn first_seen(event: &Event) -> Time {
    if event.first_timestamp.is_set() { event.first_timestamp } else { event.event_time.into() }
}

fn last_seen(event: &Event) -> Time {
    match &event.series {
        Some(series) => series.last_observed_time.into(),
        None if event.last_timestamp.is_set() => event.last_timestamp,
        None => first_seen(event),
    }
}

fn occurrences(event: &Event) -> i32 {
    event.series.as_ref().map_or(if event.count == 0 { 1 } else { event.count }, |series| series.count)
}

fn subject(event: &Event) -> String {
    let (kind, name) = (event.involved_object.kind.to_lowercase(), &event.involved_object.name);
    if name.is_empty() { kind.into() } else { format!("{kind}/{name}") }
}

fn source(event: &Event) -> String {
    let component = or(&event.source.component, &event.reporting_component);
    let instance = or(&event.source.host, &event.reporting_instance);
    if instance.is_empty() { component } else { format!("{component}, {instance}") }
}
