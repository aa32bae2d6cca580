//! Declares the flags that change a trace's figures, for all commands that read traces.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::output;
use crate::analysis::Settings;
use crate::figures::arrivals::has_status;
use crate::lake::{self, Lake, Recipe, TraceEntry};
use crate::trace::Status;
use crate::units::count;

#[derive(clap::Args)]
#[command(next_help_heading = "Figures")]
pub struct SettingsFlags {
    /// Take the host spans whose name matches as the steps. `auto` finds the steps of a trace without marks
    #[arg(long, value_name = "REGEX")]
    step_marker: Option<String>,

    /// More rules for what names mean: a kind such as `[communication]` or `[steps]`, then on each line a value and a
    /// regex
    #[arg(long, value_name = "FILE", env = "TRACEMILL_RULES")]
    rules: Option<PathBuf>,

    /// More rules for which kernels use Tensor Cores: on each line `true`, `false` or `null`, then a regex
    #[arg(long, value_name = "FILE", env = "TRACEMILL_TENSOR_CORE_RULES")]
    tensor_core_rules: Option<PathBuf>,

    /// More devices for the roofline: on each line the GB/s, the TFLOP/s of fp64, fp32, tf32, fp16, bf16, fp8 and int8
    /// (`-` for none), then words of the device's name
    #[arg(long, value_name = "FILE", env = "TRACEMILL_DEVICE_PEAKS")]
    device_peaks: Option<PathBuf>,
}

impl SettingsFlags {
    pub fn resolve(&self) -> Result<Settings> {
        let read = |path: &PathBuf| read_text(path).with_context(|| path.display().to_string());
        Ok(Settings {
            step_marker: self.step_marker.clone(),
            tensor_core_rules: self.tensor_core_rules.as_ref().map(read).transpose()?,
            device_peaks: self.device_peaks.as_ref().map(read).transpose()?,
            rules: self.rules.as_ref().map(read).transpose()?,
        })
    }
}

/// For a command that shows the figures of a lake, which are those of the options that it was written with.
/// `chosen` gives the traces that it shows, or `None` for all.
pub fn check_against_lake(
    settings: &Settings,
    lake: &Path,
    chosen: impl Fn(&Lake) -> Result<Option<Vec<TraceEntry>>>,
) -> Result<()> {
    ensure!(settings.step_marker.is_none(), "a lake's steps are fixed: give --step-marker to `reanalyse`");
    if *settings == Settings::default() {
        return Ok(());
    }
    settings.compile()?;
    let lacking = lake::retrying(lake, |lake| {
        let (chosen, mut lacking) = (chosen(lake)?, BTreeSet::new());
        let entries = chosen.as_deref().map_or_else(|| lake.traces(), Ok)?;
        for entry in entries.iter().filter(|entry| !has_status(entry, Status::Failed)) {
            let held = lake.record(&entry.trace_id)?.and_then(|record| record.recipe.as_deref()).map(Recipe::parse);
            if held.transpose()?.is_none_or(|held| !settings.are_in(&held.settings)) {
                lacking.insert(entry.trace_id.clone());
            }
        }
        Ok(lacking.len())
    })?;
    if lacking > 0 {
        output::message(format_args!(
            "warning: the rules or peaks given now do not apply to the figures of {} in the lake. To apply them, give \
             them to `tracemill reanalyse` or, for a trace without event tables, to `convert --force`",
            count(lacking, "trace")
        ));
    }
    Ok(())
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, as Windows PowerShell writes it.
fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(File::open(path)?))
}
