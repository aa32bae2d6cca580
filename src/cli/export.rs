//! Runs `tracemill export`, which rebuilds a Chrome trace from the tables.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::exit::Exit;
use super::output::JsonOutput;
use crate::api;
use crate::lake::{self, Lake};
use crate::views::{Cut, Edge};

/// Rebuild a Chrome trace for Perfetto from the tables: whole, one step or a window, of one rank or several
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracemill export lake ID -o whole.json.gz
  tracemill export lake ID --step 3 -o step3.json
  tracemill export lake RANK0_ID RANK1_ID --align --start 100ms --end 150ms -o ranks.json")]
pub struct Flags {
    /// The lake
    lake: PathBuf,

    /// Ids from the table `traces`, or their starts. Several are put side by side
    #[arg(value_name = "TRACE_ID", required = true)]
    traces: Vec<String>,

    /// The file to write, compressed if it ends in .gz or .zst; without it, stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Keep one step, with the device work that it launched
    #[arg(long, value_name = "N", conflicts_with_all = ["start", "end"], allow_negative_numbers = true)]
    step: Option<i64>,

    /// Keep what runs from here on: a `ts` in microseconds or, with a unit, a time from the trace's start
    #[arg(long, value_name = "TIME", visible_alias = "from", alias = "start-ts", allow_negative_numbers = true)]
    start: Option<Edge>,

    /// Keep what starts before this time
    #[arg(long, value_name = "TIME", visible_alias = "to", alias = "end-ts", allow_negative_numbers = true)]
    end: Option<Edge>,

    /// Line the ranks' clocks up by the ends of their collectives
    #[arg(long)]
    align: bool,
}

pub fn run(flags: Flags) -> Result<Exit> {
    let cut = Cut::new(flags.step, flags.start, flags.end)?;
    let export = |lake: &Lake, out: &mut dyn Write| api::export(lake, &flags.traces, cut, flags.align, out);
    match flags.output.as_deref().filter(|path| *path != Path::new("-")) {
        None => lake::streaming(|| Lake::open(&flags.lake), &mut JsonOutput, export)?,
        Some(path) => lake::retrying(&flags.lake, |lake| {
            super::output::write_file(path, |file| compressed(path, file, |out| export(lake, out)))
        })?,
    }
    Ok(Exit::Done)
}

fn compressed(path: &Path, file: &mut dyn Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    match path.extension().and_then(|suffix| suffix.to_str()) {
        Some("gz") => {
            let mut encoder = GzEncoder::new(file, Compression::new(2));
            write(&mut encoder)?;
            encoder.finish()?;
        }
        Some("zst") => {
            let mut encoder = zstd::Encoder::new(file, 0)?;
            write(&mut encoder)?;
            encoder.finish()?;
        }
        _ => write(file)?,
    }
    Ok(())
}
