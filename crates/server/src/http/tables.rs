//! The form that `kubectl get` prints.

use std::sync::Arc;

use keelson_api::meta::v1::ListMeta;
use keelson_api::{ApiError, ApiResult, Object, Shared, Time, json};
use keelson_kinds::Column;
use serde_json::{Value, json};

use super::response::metadata_of;
use crate::catalog::Endpoint;

/// What each row carries beside its cells.
enum Attachment {
    Nothing,
    Metadata,
    Object,
}

pub(super) struct Tabulator {
    endpoint: Arc<Endpoint>,
    attachment: Attachment,
}

impl Tabulator {
    pub(super) fn new(endpoint: Arc<Endpoint>, include_object: &str) -> ApiResult<Self> {
        let attachment = match include_object {
            "None" => Attachment::Nothing,
            "" | "Metadata" => Attachment::Metadata,
            "Object" => Attachment::Object,
            _ => return Err(ApiError::bad_request("includeObject must be None, Metadata or Object")),
        };
        Ok(Self { endpoint, attachment })
    }

    /// The table's JSON up to its first row.
    pub(super) fn start(&self, metadata: &ListMeta, with_columns: bool) -> Vec<u8> {
        let describe = |column: &Column<'_>| {
            let Column { name, type_, format, description, priority } = column;
            json!({"name": name, "type": type_, "format": format, "description": description, "priority": priority})
        };
        let columns: Value =
            if with_columns { self.endpoint.rules.columns().iter().map(describe).collect() } else { Value::Null };
        let (head, metadata) = (r#""kind":"Table","apiVersion":"meta.k8s.io/v1""#, json::to_string(metadata));
        format!(r#"{{{head},"metadata":{metadata},"columnDefinitions":{columns},"rows":["#).into_bytes()
    }

    pub(super) fn row(&self, out: &mut Vec<u8>, object: &dyn Object) {
        let cells = Value::from(self.endpoint.rules.cells(object, Time::now()));
        out.extend(format!(r#"{{"cells":{cells},"object":"#).bytes());
        match self.attachment {
            Attachment::Nothing => out.extend(b"null"),
            Attachment::Metadata => json::write(out, &metadata_of(object)),
            Attachment::Object => json::write(out, object),
        }
        out.push(b'}');
    }

    pub(super) fn of_one(&self, metadata: &ListMeta, object: &Shared, with_columns: bool) -> Vec<u8> {
        let mut table = self.start(metadata, with_columns);
        self.row(&mut table, &**object);
        table.extend(b"]}");
        table
    }
}
