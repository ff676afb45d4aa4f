//! The node's durable record of its disks.
//!
//! | Under `disks/ID` | Exists |
//! |---|---|
//! | The folder itself | From before the node claims the disk until it has let go |
//! | `disk.json` | From before anything is done to the disk |
//! | `users/UID_VOLUME` | While a pod may have it. Once it is ready, it says where, and in which boot |

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use keelson_api::{Str, format_str};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use crate::{Error, Result, allow_missing};

const RECORD: &str = "disk.json";
const USERS: &str = "users";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// What a container is given.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub path: PathBuf,
    pub is_block: bool,
    pub is_read_only: bool,
}

/// One volume of one pod.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct User(Str);

impl User {
    pub fn new(uid: &str, volume: &str) -> Self {
        Self(format_str!("{uid}_{volume}"))
    }
}

pub struct Ledger {
    root: PathBuf,
    boot: String,
    /// The id of each one's disk.
    users: Mutex<BTreeMap<User, (Str, Option<Place>)>>,
}

fn names_in(folder: &Path) -> io::Result<Vec<Str>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect(),
    }
}

impl Ledger {
    pub fn open(root: &Path) -> Result<Self> {
        let read = || {
            let this = Self { root: root.into(), boot: fs::read_to_string(BOOT_ID)?, users: Mutex::default() };
            for id in names_in(&root.join("disks"))? {
                for user in names_in(&this.folder(&id).join(USERS))? {
                    let noted = serde_json::from_slice::<(String, Place)>(&fs::read(
                        this.folder(&id).join(USERS).join(&*user),
                    )?);
                    let place =
                        noted.ok().filter(|(boot, _)| *boot == this.boot && matches!(this.disk(&id), Ok(Some(_))));
                    this.users.lock().insert(User(user), (id.clone(), place.map(|(_, place)| place)));
                }
            }
            io::Result::Ok(this)
        };
        read().map_err(Error::at("read", root))
    }

    pub fn folder(&self, id: &str) -> PathBuf {
        self.root.join("disks").join(id)
    }

    /// Where the volumes of the built-in class are.
    pub fn images(&self) -> PathBuf {
        self.root.join("local")
    }

    pub fn ids(&self) -> Vec<Str> {
        names_in(&self.root.join("disks")).unwrap_or_default()
    }

    pub fn unused(&self) -> Vec<Str> {
        let used: BTreeSet<Str> = self.users.lock().values().map(|(id, _)| id.clone()).collect();
        self.ids().into_iter().filter(|id| !used.contains(id)).collect()
    }

    pub fn is_used(&self, id: &str) -> bool {
        self.users.lock().values().any(|(own, _)| own == id)
    }

    /// Whether it has been set up for a pod that still has it.
    pub fn is_ready(&self, id: &str) -> bool {
        self.users.lock().values().any(|(own, place)| own == id && place.is_some())
    }

    pub fn uses_of(&self, uid: &str) -> Vec<(User, Str)> {
        let (users, first) = (self.users.lock(), User::new(uid, ""));
        let own = users.range(&first..).take_while(|(user, _)| user.0.starts_with(&*first.0));
        own.map(|(user, (id, _))| (user.clone(), id.clone())).collect()
    }

    pub fn place(&self, user: &User) -> Option<Place> {
        self.users.lock().get(user)?.1.clone()
    }

    /// `None` if nothing has been done to it.
    pub fn disk(&self, id: &str) -> Result<Option<Disk>> {
        let path = self.folder(id).join(RECORD);
        let damaged = |why: &dyn std::fmt::Display| {
            Error(format!(
                "cannot read {}: {why}; unmount and disconnect the volume by hand, and then remove that file",
                path.display()
            ))
        };
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => {
                serde_json::from_slice(&bytes.map_err(|why| damaged(&why))?).map(Some).map_err(|why| damaged(&why))
            }
        }
    }

    pub fn disks(&self) -> impl Iterator<Item = Disk> {
        self.ids().into_iter().filter_map(|id| self.disk(&id).ok()?)
    }

    pub fn enter(&self, disk: &Disk, user: &User) -> Result<()> {
        let (id, mut users) = (disk.id(), self.users.lock());
        match users.get(user) {
            Some((own, _)) if *own == id => return Ok(()),
            Some(_) => return Err(Error::new("its claim now leads to another volume; delete the pod")),
            None => {}
        }
        let folder = self.folder(&id).join(USERS);
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .and_then(|()| File::create(folder.join(&*user.0)));
        made.map_err(Error::at("write in", &folder))?;
        users.insert(user.clone(), (id, None));
        Ok(())
    }

    pub fn record(&self, disk: &Disk) -> Result<()> {
        let (folder, mode) = (self.folder(&disk.id()), |own: &Disk| (own.spec.is_block(), own.spec.is_read_only()));
        if self.disk(&disk.id()).is_ok_and(|held| held.is_some_and(|held| mode(&held) != mode(disk))) {
            return Err(Error::new("this node has the same disk with another volumeMode or readOnly"));
        }
        let write = || {
            let (draft, bytes) = (folder.join("draft"), serde_json::to_vec(disk)?);
            File::create(&draft).and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()))?;
            fs::rename(draft, folder.join(RECORD))?;
            folder.ancestors().take(3).try_for_each(|own| File::open(own)?.sync_all())
        };
        write().map_err(Error::at("write in", &folder))
    }

    /// If this is lost, the volume is only set up again.
    pub fn mark_ready(&self, user: &User, place: &Place) -> Result<()> {
        let mut users = self.users.lock();
        let Some((id, known)) = users.get_mut(user) else { return Ok(()) };
        let path = self.folder(id).join(USERS).join(&*user.0);
        fs::write(&path, serde_json::json!([self.boot, place]).to_string()).map_err(Error::at("write", &path))?;
        *known = Some(place.clone());
        Ok(())
    }

    pub fn leave(&self, user: &User) -> Result<()> {
        let mut users = self.users.lock();
        let Some(path) = users.get(user).map(|(id, _)| self.folder(id).join(USERS).join(&*user.0)) else {
            return Ok(());
        };
        allow_missing(fs::remove_file(&path)).map_err(Error::at("remove", &path))?;
        users.remove(user);
        Ok(())
    }

    pub fn leave_all(&self) {
        self.users.lock().clear();
    }

    /// For a disk that has been let go of. A pod may have come for it since.
    pub fn forget(&self, id: &str) -> Result<()> {
        let (users, folder) = (self.users.lock(), self.folder(id));
        if users.values().any(|(own, _)| own == id) {
            return Ok(());
        }
        allow_missing(fs::remove_dir_all(&folder)).map_err(Error::at("remove", &folder))
    }
}
