//! Runs `tracemill report`, which writes one HTML file that opens anywhere.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::exit::Exit;
use super::output;
use super::selection::SelectionFlags;
use crate::lake;
use crate::web::report::{self, FileOptions};

/// Write one HTML file about a lake, which opens with no server and no network
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracemill report lake -o report.html
  tracemill report lake --run resnet/2026-03-14 -o resnet.html
  tracemill report lake --diff resnet/2026-03-13 resnet/2026-03-14 -o why.html")]
pub struct Flags {
    /// The lake
    lake: PathBuf,

    /// The file to write; `-` is stdout
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,

    #[command(flatten)]
    selection: SelectionFlags,

    /// Hold two runs or traces, and open on their diff
    #[arg(long, num_args = 2, value_names = ["BASE", "NEW"], action = clap::ArgAction::Set)]
    diff: Option<Vec<String>>,

    /// The most megabytes. The oldest pages that do not fit are left out
    #[arg(long, value_name = "MB", default_value_t = 10.0)]
    max_mb: f64,

    /// The most ranks of one capture that get pages of their own. Stragglers come first
    #[arg(long, value_name = "N", default_value_t = 128)]
    max_ranks: usize,
}

pub fn run(flags: Flags) -> Result<Exit> {
    ensure!(flags.max_mb > 0.0, "--max-mb must be above 0");
    let options = FileOptions {
        selection: flags.selection.into(),
        diff: flags.diff.and_then(|sides| <[String; 2]>::try_from(sides).ok()).map(Into::into),
        max_bytes: (flags.max_mb * 1e6) as usize,
        max_ranks: flags.max_ranks,
    };
    let written = lake::retrying(&flags.lake, |lake| report::write_file(lake, &options))?;
    if flags.output == Path::new("-") {
        output::print(&written.html)?;
    } else {
        let unwritable = || format!("cannot write {}", flags.output.display());
        output::write_file(&flags.output, |file| file.write_all(written.html.as_ref()).with_context(unwritable))?;
        let megabytes = written.html.len() as f64 / 1e6;
        output::message(format_args!("Wrote {}: {} pages, {megabytes:.1} MB", flags.output.display(), written.pages));
    }
    written.left_out.into_iter().for_each(output::message);
    written.refused.iter().for_each(|line| output::error(output::printable(line)));
    Ok(if written.refused.is_empty() { Exit::Done } else { Exit::SomeFailed })
}
