//! Collects the descriptions of types and fields from the sources of the `k8s-openapi` crate.
//!
//! Asking the compiled crate for its schemas would add half a minute to a clean build. Its sources are regular and
//! its version is pinned, so reading them gives the same text at once.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// By definition name, with `/field` after it for a field.
type Descriptions = BTreeMap<String, String>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=Cargo.toml");
    let mut descriptions = Descriptions::new();
    read_folder(&source_folder()?.join("src/v1_34"), &mut descriptions)?;

    let file = fs::File::create(Path::new(&env::var("OUT_DIR")?).join("descriptions.deflate"))?;
    let mut compressed = DeflateEncoder::new(file, Compression::default());
    let records: String = descriptions.iter().map(|(name, text)| format!("{name} {text}\0")).collect();
    compressed.write_all(records.as_bytes())?;
    compressed.finish()?;
    Ok(())
}

fn source_folder() -> Result<PathBuf> {
    let output = Command::new(env::var("CARGO")?).args(["metadata", "--format-version=1", "--locked"]).output()?;
    if !output.status.success() {
        let cause = String::from_utf8_lossy(&output.stderr);
        return Err(format!("cannot locate k8s-openapi; run `cargo fetch` before an offline build: {cause}").into());
    }
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let newest = packages.rev().find(|package| package["name"] == "k8s-openapi");
    let manifest = newest.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(manifest.ok_or("k8s-openapi is not among the dependencies")?).with_file_name(""))
}

fn read_folder(folder: &Path, descriptions: &mut Descriptions) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            read_folder(&path, descriptions)?;
        } else {
            read_source(&fs::read_to_string(&path)?, descriptions)?;
        }
    }
    Ok(())
}

/// A file ends with the schema of its one type, where indentation tells the type's lines from its fields'.
fn read_source(source: &str, descriptions: &mut Descriptions) -> Result<()> {
    let Some((_, schema)) = source.split_once("fn schema_name()") else { return Ok(()) };
    let Some(definition) = schema.split('"').nth(1) else { return Ok(()) };
    let mut field = "";
    for line in schema.lines() {
        let indent = line.len() - line.trim_start().len();
        let text = line.split_once(r#""description": "#).or_else(|| line.split_once(r#""description".into(), "#));
        match (indent, text) {
            (12, Some((_, text))) => _ = descriptions.insert(definition.to_owned(), leading_string(text)?),
            (16, _) => field = line.split('"').nth(1).unwrap_or_default(),
            (20, Some((_, text))) => _ = descriptions.insert(format!("{definition}/{field}"), leading_string(text)?),
            _ => {}
        }
    }
    Ok(())
}

/// The literals use only the escapes that Rust shares with JSON.
fn leading_string(code: &str) -> Result<String> {
    Ok(serde_json::Deserializer::from_str(code).into_iter().next().ok_or("a description has no text")??)
}
