use keelson_api::{BuiltIn, Kind, Object, apps::v1::StatefulSet, core::v1::PersistentVolumeClaim, protobuf};
use keelson_store::Codec;

/// Objects are stored as Kubernetes stores them: protobuf, in the envelope that names the kind.
pub struct StoredProtobuf;

impl Codec for StoredProtobuf {
    fn encode(&self, object: &dyn Object) -> Vec<u8> {
        protobuf::to_envelope(object.type_meta(), object)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Box<dyn Object>, String> {
        let (type_meta, message) = protobuf::open_envelope(bytes).map_err(|error| error.to_string())?;
        let built_in = BuiltIn::of_kind(&type_meta.api_version, &type_meta.kind);
        let mut object = (built_in.ok_or_else(|| format!("its kind is unknown: {type_meta:?}"))?.create)();
        protobuf::read(&mut *object, message).map_err(|error| error.to_string())?;
        *object.type_meta_mut() = type_meta;
        // Protobuf does not carry the kinds of embedded objects, such as a StatefulSet's claim templates.
        if let Some(set) = object.downcast_mut::<StatefulSet>() {
            for template in &mut set.spec.volume_claim_templates {
                template.type_meta = PersistentVolumeClaim::own_type_meta();
            }
        }
        Ok(object)
    }
}
