use std::fs;

use tar::{Builder, EntryType, Header};

/// Nothing may appear beside the layer's folder, or change there.
pub fn run(input: &[u8]) {
    // A mutation would otherwise get no further than the checksum of its header.
    let mut tar = input.to_vec();
    for block in tar.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    let scratch = tempfile::tempdir().unwrap();
    let (root, witness) = (scratch.path().join("root"), scratch.path().join("w"));
    fs::create_dir(&root).and_then(|()| fs::write(&witness, "kept")).unwrap();
    let look = || {
        (
            fs::read_dir(&scratch).unwrap().count(),
            fs::read(&witness).unwrap(),
            fs::metadata(&witness).unwrap().permissions(),
        )
    };
    let before = look();
    let _ = keelson_runtime::unpack_layer(&tar[..], &root);
    assert_eq!(look(), before);
}

pub fn seeds() -> Vec<Vec<u8>> {
    use EntryType::{Char, Directory, Link, Regular, Symlink};
    let long = "d/".repeat(60) + "f";
    let layers: [&[(EntryType, &str, &str)]; 4] = [
        &[(Directory, "d", ""), (Regular, "d/f", ""), (Link, "h", "d/f")],
        &[(Symlink, "s", ".."), (Regular, "s/w", ""), (Symlink, "t", "../w"), (Link, "u", "t")],
        &[(Regular, "d/.wh.f", ""), (Regular, "d/.wh..wh..opq", ""), (Char, "c", "")],
        &[(Regular, &long, "")],
    ];
    let build = |entries: &[(EntryType, &str, &str)]| {
        let mut tar = Builder::new(Vec::new());
        tar.append_pax_extensions([("SCHILY.xattr.user.a", &b"b"[..])]).unwrap();
        for &(kind, path, target) in entries {
            let (mut header, content) = (Header::new_gnu(), if kind == Regular { "words" } else { "" });
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(content.len() as u64);
            header
                .set_link_name_literal(target)
                .and(header.set_device_major(1))
                .and(header.set_device_minor(3))
                .unwrap();
            tar.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap()
    };
    layers.map(build).into()
}
