//! Generates the API's types, their descriptors and the resource table from `api-facts.json`.

mod facts;
mod resources;
mod types;

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=api-facts.json");
    println!("cargo::rerun-if-changed=retired-facts.json");
    let facts =
        facts::Facts::parse(&fs::read_to_string("api-facts.json")?, &fs::read_to_string("retired-facts.json")?)?;
    let mut code = String::new();
    types::write(&mut code, &facts)?;
    resources::write(&mut code, &facts)?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("generated.rs"), code)?;
    Ok(())
}
