//! Files and folders of the host.

use std::fs::{self, DirBuilder, FileType};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::{io::ErrorKind, path::Path};

use crate::{Error, Result};

/// Checks that `path` is of the type, after making it if the type asks for that.
pub fn ensure(path: &Path, type_: &str) -> Result<()> {
    if fs::metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        match type_ {
            "" | "DirectoryOrCreate" => DirBuilder::new().recursive(true).mode(0o755).create(path),
            "FileOrCreate" => fs::File::options().append(true).create(true).mode(0o644).open(path).map(drop),
            _ => Ok(()),
        }
        .map_err(Error::at("create", path))?;
    }
    let (noun, fits): (_, fn(&FileType) -> bool) = match type_ {
        "" => return Ok(()),
        "Directory" | "DirectoryOrCreate" => ("directory", FileType::is_dir),
        "File" | "FileOrCreate" => ("file", FileType::is_file),
        "Socket" => ("socket file", FileType::is_socket),
        "CharDevice" => ("character device", FileType::is_char_device),
        "BlockDevice" => ("block device", FileType::is_block_device),
        _ => return Err(Error(format!("{type_:?} is not a hostPath type"))),
    };
    if fs::metadata(path).is_ok_and(|found| fits(&found.file_type())) {
        Ok(())
    } else {
        Err(Error(format!("hostPath type check failed: {} is not a {noun}", path.display())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_are_checked_and_only_some_create() {
        let root = tempfile::tempdir().unwrap();
        for (name, type_, holds) in [
            ("a/b", "Directory", false),
            ("a/b", "FileOrCreate", false),
            ("a/b", "DirectoryOrCreate", true),
            ("a/b", "File", false),
            ("a/f", "FileOrCreate", true),
            ("a/f", "DirectoryOrCreate", false),
            ("a/f", "Socket", false),
            ("a/f", "", true),
        ] {
            assert_eq!(ensure(&root.path().join(name), type_).is_ok(), holds, "{name} {type_}");
        }
    }
}
