//! The checks of what a data folder holds.

use std::{fs, path::Path};

use keelson_api::Time;
use keelson_auth::Credentials;
use keelson_store::{DataFolder, Purpose, snapshot};

use super::Finding;
use crate::credentials::{self, KEY_FILES, KEYS};

/// Time enough to move to a new cluster.
const AUTHORITY_NOTICE_SECONDS: i64 = 180 * 86400;
const CLOCK_SLACK_SECONDS: i64 = 300;

pub fn objects(folder: &DataFolder) -> Finding {
    let checked = || {
        crate::snapshot::require_finished(folder.path())?;
        anyhow::Ok(match folder.purpose()? {
            Some(Purpose::Sqlite) => {
                format!("the database is sound, with {} objects", snapshot::check(folder)?.objects)
            }
            Some(Purpose::Etcd) => "the objects are in etcd".into(),
            Some(Purpose::JoinedNode) => "this is a joined node".into(),
            None => "there is no cluster yet".into(),
        })
    };
    checked().map_or_else(|error| Finding::Failure(error.to_string()), Finding::Sound)
}

pub fn certificates(folder: &DataFolder) -> Vec<Finding> {
    let (path, keys) = (folder.path(), folder.path().join(KEYS));
    match folder.purpose() {
        Ok(Some(Purpose::JoinedNode)) => vec![of_node(&path.join("node/client.pem"))],
        Ok(Some(_)) => {
            let missing = KEY_FILES.iter().map(|name| keys.join(name)).find(|file| !file.exists());
            let fault = match missing {
                Some(file) => Some(format!("{} is missing; take it from a snapshot", file.display())),
                None => credentials::keys_fingerprint(path).err().map(|error| error.to_string()),
            };
            fault.map_or_else(|| vec![of_authority(&keys.join("ca.pem"))], |fault| vec![Finding::Failure(fault)])
        }
        _ => vec![Finding::Sound("the first start makes them".into())],
    }
}

/// When it was issued, and when it expires.
fn life(file: &Path) -> anyhow::Result<(Time, Time)> {
    let (_, validity) = Credentials::from_pem(&fs::read_to_string(file)?)?.describe()?;
    Ok((validity.issued, validity.issued.plus_seconds(validity.seconds)))
}

fn of_authority(file: &Path) -> Finding {
    let (now, remedy) = (Time::now(), "if the clock is right, move your objects to a new cluster");
    match life(file) {
        Err(error) => Finding::Failure(format!("cannot read {}: {error}; take it from a snapshot", file.display())),
        Ok((start, _)) if now < start => {
            Finding::Failure(format!("the clock says {now}, before any certificate is valid; set it"))
        }
        Ok((_, end)) if end < now => Finding::Failure(format!("the cluster's authority expired at {end}; {remedy}")),
        Ok((_, end)) if end < now.plus_seconds(AUTHORITY_NOTICE_SECONDS) => {
            Finding::Warning(format!("the cluster's authority expires at {end}; {remedy}"))
        }
        Ok((_, end)) => {
            Finding::Sound(format!("the authority is valid until {end}, and the rest are issued at each start"))
        }
    }
}

fn of_node(file: &Path) -> Finding {
    match life(file) {
        Err(error) => {
            Finding::Failure(format!("cannot read {}: {error}; remove it, and join with a new token", file.display()))
        }
        Ok((start, _)) if Time::now().plus_seconds(CLOCK_SLACK_SECONDS) < start => Finding::Failure(format!(
            "the node's certificate was issued at {start}, which is yet to come; set the clock"
        )),
        Ok((_, end)) if end < Time::now() => Finding::Failure(format!(
            "the node's certificate expired at {end}; run `keelson join`, which renews it, with a new token if the Node has been deleted"
        )),
        Ok((_, end)) => Finding::Sound(format!("the node's certificate is valid until {end}, and renews itself")),
    }
}
