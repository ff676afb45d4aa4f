//! Reads the present state out of etcd, as it is stored.

use keelson_api::MicroTime;
use prost::Message;

use super::messages::Record;
use super::{EtcdSettings, layout, members::Members};
use crate::sqlite::Row;
use crate::{Revision, StoreError};

pub struct Exported {
    key: String,
    revision: Revision,
    record: Record,
}

impl Exported {
    pub fn row(&self) -> Result<Row<'_>, StoreError> {
        let [collection, namespace, name] = layout::split_key(&self.key)?;
        let Record { object, author, unix_micros } = &self.record;
        let (revision, time) = (self.revision, MicroTime::from_unix_micros(*unix_micros));
        Ok(Row { revision, previous: None, collection, namespace, name, author, time, value: Some(object) })
    }
}

/// Every object at one revision, and that revision.
pub async fn export(settings: &EtcdSettings) -> Result<(Vec<Exported>, Revision), StoreError> {
    let (members, mut objects) = (Members::new(settings)?, Vec::new());
    let marker = layout::read_marker(&members, &settings.keys_fingerprint).await?.filter(|own| !own.0.is_importing);
    let offset = marker.ok_or_else(|| StoreError::Unsuitable("etcd holds no cluster".into()))?.0.revision_offset;
    let (_, at) = layout::get(&members, layout::HEAD).await?;
    layout::each_object(&members, at, |held| {
        let record = Record::decode(held.value.clone()).map_err(|why| StoreError::Damaged(why.to_string()))?;
        objects.push(Exported { key: held.key.clone(), revision: held.mod_revision + offset, record });
        Ok(())
    })
    .await?;
    Ok((objects, at + offset))
}
