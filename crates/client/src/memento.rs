//! A copy of a cache in a file, from which a process can start while the API is out of reach.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use keelson_api::{Object, Resource, Shared, json};

/// One line of JSON for each object. The folder is in memory, so nothing waits for a disk.
pub(crate) fn save(path: &Path, objects: &[Shared]) -> io::Result<()> {
    let draft = path.with_added_extension("draft~");
    let mut file = BufWriter::new(File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?);
    for object in objects {
        file.write_all(&json::to_vec(&**object)).and_then(|()| file.write_all(b"\n"))?;
    }
    file.flush().and_then(|()| fs::rename(draft, path))
}

/// All of it, or nothing.
pub(crate) fn load(path: &Path, resource: &Resource) -> Option<Vec<Shared>> {
    let read = |line: &str| {
        let mut object: Box<dyn Object> = (resource.built_in()?.create)();
        json::read(&mut *object, line.as_bytes()).ok().map(|_| object.into())
    };
    fs::read_to_string(path).ok()?.lines().map(read).collect()
}
