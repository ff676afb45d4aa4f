//! `keelson image`: the node's images, whether or not it is running.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::Context;
use keelson_runtime::{Image, ImageStore};
use keelson_store::DataFolder;

use crate::settings::DataDir;

#[derive(clap::Subcommand)]
pub enum ImageCommand {
    /// Add the images in archives from `docker save`, or in OCI archives.
    Import {
        #[command(flatten)]
        data_dir: DataDir,
        /// The archives, which may be compressed. `-` is the standard input.
        #[arg(required = true, value_name = "FILE")]
        archives: Vec<PathBuf>,
    },
    /// List the images.
    List {
        #[command(flatten)]
        data_dir: DataDir,
    },
    /// Remove images. Containers made from them keep running.
    Remove {
        #[command(flatten)]
        data_dir: DataDir,
        /// Names or ids.
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
    },
}

pub fn run(command: ImageCommand) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match command {
        ImageCommand::Import { data_dir, archives } => {
            for path in archives {
                let import = || {
                    let source: Box<dyn Read> =
                        if path == *"-" { Box::new(io::stdin()) } else { Box::new(File::open(&path)?) };
                    anyhow::Ok(open(&data_dir)?.import(BufReader::new(source))?)
                };
                let images = import().with_context(|| format!("cannot import {}", path.display()))?;
                images.iter().flat_map(names).try_for_each(|name| writeln!(out, "imported {name}"))?;
            }
        }
        ImageCommand::List { data_dir } => out.write_all(table(&open(&data_dir)?.list()?).as_bytes())?,
        ImageCommand::Remove { data_dir, images } => {
            let store = open(&data_dir)?;
            for image in images {
                store.remove(&image)?;
                writeln!(out, "removed {image}")?;
            }
        }
    }
    Ok(())
}

fn open(data_dir: &DataDir) -> anyhow::Result<ImageStore> {
    Ok(ImageStore::open(DataFolder::open(&data_dir.path)?.path())?)
}

/// Each of these is accepted by `remove`.
fn names(image: &Image) -> &[String] {
    [&image.tags[..], &image.digests]
        .into_iter()
        .find(|names| !names.is_empty())
        .unwrap_or(std::slice::from_ref(&image.id))
}

fn table(images: &[Image]) -> String {
    let mut rows: Vec<[String; 3]> = Vec::new();
    for image in images {
        let size = format!("{:.1} MiB", image.size as f64 / f64::from(1 << 20));
        rows.extend(names(image).iter().map(|name| [name.clone(), size.clone(), image.id.clone()]));
    }
    rows.sort();
    rows.insert(0, ["NAME", "SIZE", "ID"].map(String::from));
    let width = rows.iter().map(|[name, ..]| name.len()).max().unwrap_or(0);
    rows.iter().map(|[name, size, id]| format!("{name:width$}   {size:10}   {id}\n")).collect()
}
