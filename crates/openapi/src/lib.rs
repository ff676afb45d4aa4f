//! OpenAPI documents for the built-in resources.

use keelson_api::BuiltIn;

/// The OpenAPI 3 document, as JSON, for the resources of one group version.
pub fn v3_document(_resources: &[&'static BuiltIn]) -> Vec<u8> {
    br#"{"openapi":"3.0.0","paths":{}}"#.to_vec()
}

/// The OpenAPI 2 document, as JSON.
pub fn v2_json(_resources: &[&'static BuiltIn]) -> Vec<u8> {
    br#"{"swagger":"2.0","paths":{}}"#.to_vec()
}

/// The OpenAPI 2 document, as gnostic's `openapi.v2.Document` message.
pub fn v2_protobuf(_resources: &[&'static BuiltIn]) -> Vec<u8> {
    b"\x0a\x032.0".to_vec()
}
