//! `tracemill.json`: the lake's format version and generation.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::layout;
use crate::store::Location;
use crate::tables::catalogue;

/// A release that adds a table or a summary column raises this.
pub const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u64,
    #[serde(default)]
    pub generation: u64,
    /// A hash of the tables' columns, so that a build between releases also notices that it must upgrade.
    #[serde(default)]
    pub schema: String,
    /// Parts are numbered from 0 up to this.
    #[serde(default)]
    pub parts: usize,
    #[serde(default)]
    pub input_pages: usize,
}

impl Manifest {
    /// `None` where nothing was published yet. A lake of a newer format is refused.
    pub fn read(root: &Location) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u64,
        }
        let file = root.join(layout::MANIFEST);
        let Some(json) = file.read_json::<serde_json::Value>()? else { return Ok(None) };
        let damaged = |error| anyhow::anyhow!("{file} is damaged: {error}");
        check_version(Version::deserialize(&json).map_err(damaged)?.format_version, root)?;
        Manifest::deserialize(&json).map(Some).map_err(damaged)
    }

    pub fn write(&self, root: &Location) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        root.join(layout::MANIFEST).replace(json.as_bytes(), &root.join(layout::SCRATCH))
    }

    /// Whether the files can lack tables or columns of this release.
    pub fn is_outdated(&self) -> bool {
        self.format_version < FORMAT_VERSION || self.schema != schema_hash()
    }

    pub fn upgraded(&self) -> Self {
        Manifest { format_version: FORMAT_VERSION, generation: self.generation + 1, schema: schema_hash(), ..*self }
    }
}

pub fn check_version(format_version: u64, what: &Location) -> Result<()> {
    ensure!(
        format_version <= FORMAT_VERSION,
        "{what} was written by a newer release: it has format version {format_version}, and tracemill {} knows up to \
         {FORMAT_VERSION}. Upgrade tracemill",
        env!("CARGO_PKG_VERSION")
    );
    Ok(())
}

fn schema_hash() -> String {
    let mut hasher = Xxh3::new();
    for table in catalogue::all() {
        hasher.update(table.name.as_bytes());
        for column in table.columns() {
            hasher.update(column.name.as_bytes());
            hasher.update(&[column.ty as u8, u8::from(column.nullable)]);
        }
    }
    format!("{:016x}", hasher.digest())
}
