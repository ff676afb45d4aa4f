//! Streams a list: its objects are encoded as the client takes them, so a large one needs little memory.

use keelson_api::meta::v1::{PartialObjectMetadataList, TypeMeta};
use keelson_api::reflect::View as Field;
use keelson_api::{ApiResult, Kind, Object, Shared, json, protobuf};

use super::media::{Encoding, Form};
use super::resources::View;
use super::response::{self, Response};
use crate::catalog::Endpoint;
use crate::pipeline::Listed;

const CHUNK_BYTES: usize = 60 * 1024;

pub(super) fn respond(endpoint: &Endpoint, view: View, listed: Listed) -> ApiResult<Response> {
    let (View { media, table, trail }, Listed { items, metadata }) = (view, listed);
    trail.iter().for_each(|trail| trail.answered_list(&items));
    if let Some(table) = table {
        let start = table.start(&metadata, true);
        return response::encoded(
            200,
            media,
            chunks(start, items, b",", b"]}\n", move |out, item| table.row(out, item)),
        );
    }
    let partial = media.form == Form::Metadata;
    let type_meta = match &endpoint.type_meta {
        _ if partial => PartialObjectMetadataList::own_type_meta(),
        own => TypeMeta { api_version: own.api_version.clone(), kind: endpoint.facts.list_kind.clone() },
    };

    if media.encoding == Encoding::Protobuf {
        let put = move |out: &mut Vec<u8>, item: &dyn Object| match partial {
            true => protobuf::put(out, 2, Field::Struct(&response::metadata_of(item))),
            false => protobuf::put(out, 2, Field::Struct(item)),
        };
        // The envelope states the length first. Encoding twice is cheaper than holding it all.
        let (mut head, mut scratch) = (Vec::new(), Vec::new());
        protobuf::put(&mut head, 1, Field::Struct(&metadata));
        let length = items.iter().fold(head.len(), |length, item| {
            scratch.clear();
            put(&mut scratch, &**item);
            length + scratch.len()
        });
        let start = [protobuf::envelope_start(&type_meta, length), head].concat();
        return response::encoded(200, media, chunks(start, items, b"", protobuf::ENVELOPE_END, put));
    }

    let (TypeMeta { kind, api_version }, metadata) = (type_meta, json::to_string(&metadata));
    let start = format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}","metadata":{metadata},"items":["#);
    let names_each = endpoint.custom().is_some();
    let write = move |out: &mut Vec<u8>, item: &dyn Object| match partial {
        true => json::write(out, &response::metadata_of(item)),
        false if names_each => json::write(out, item),
        false => json::write_item(out, item),
    };
    response::encoded(200, media, chunks(start.into_bytes(), items, b",", b"]}\n", write))
}

fn chunks(
    start: Vec<u8>,
    items: Vec<Shared>,
    separator: &'static [u8],
    end: &'static [u8],
    write: impl Fn(&mut Vec<u8>, &dyn Object),
) -> impl Iterator<Item = Vec<u8>> {
    let (mut items, mut next_chunk) = (items.into_iter().enumerate(), Some(start));
    std::iter::from_fn(move || {
        let mut chunk = next_chunk.take()?;
        for (index, item) in items.by_ref() {
            chunk.extend(if index == 0 { b"" } else { separator });
            write(&mut chunk, &*item);
            if chunk.len() >= CHUNK_BYTES {
                next_chunk = Some(Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4));
                return Some(chunk);
            }
        }
        chunk.extend(end);
        Some(chunk)
    })
}
