//! Checks the codecs against a folder of `GROUP.VERSION.KIND.json` and `.pb` pairs, such as `testdata/HEAD` of
//! kubernetes/api: both decode to one value, which encodes back to both.

use std::{error::Error, fs, path::Path};

use keelson_api::{json, protobuf, reflect::StructInfo};
use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().nth(1).ok_or("usage: check_pairs FOLDER")?;
    let (mut pairs, mut failures) = (0, 0);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "pb") {
            pairs += 1;
            if let Err(error) = check(&path) {
                failures += 1;
                println!("{}: {error}", path.display());
            }
        }
    }
    println!("{} of {pairs} pairs agree", pairs - failures);
    if failures == 0 { Ok(()) } else { Err("the codecs differ".into()) }
}

fn check(path: &Path) -> Result<(), Box<dyn Error>> {
    let (wire, text) = (fs::read(path)?, fs::read(path.with_extension("json"))?);
    let (type_meta, message) = protobuf::open_envelope(&wire)?;
    let (group, version) = type_meta.api_version.split_once('/').unwrap_or(("core", &type_meta.api_version));
    let packages = [format!("{}/{version}", group.split('.').next().unwrap_or(group)), "meta/v1".to_owned()];
    let kind = path.file_stem().and_then(|stem| stem.to_str()?.rsplit('.').next()).unwrap_or_default();
    let named = |package: &String| StructInfo::named(&format!("{package}.{kind}"));
    let info = packages.iter().find_map(named).ok_or("unknown kind")?;

    let (mut from_wire, mut from_text) = ((info.create)(), (info.create)());
    protobuf::read(&mut *from_wire, message)?;
    json::read(&mut *from_wire, &json::to_vec(&type_meta))?;
    let remarks = json::read(&mut *from_text, &text)?;
    let expected: Value = serde_json::from_slice(&text)?;
    for (what, agrees) in [
        ("JSON has unknown fields", remarks.is_empty()),
        ("JSON does not encode back", json::to_value(&*from_text) == expected),
        ("protobuf decodes to another value", json::to_value(&*from_wire) == expected),
        ("protobuf does not encode back", protobuf::to_envelope(&type_meta, &*from_text) == wire),
    ] {
        agrees.then_some(()).ok_or(what)?;
    }
    Ok(())
}
