//! The choices of a user that change a trace's figures.

use anyhow::{Context, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::roofline::DevicePeaks;
use crate::link::{self, TensorCoreRules};

/// The choices as text, which a lake keeps so that a trace is always converted the same way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub step_marker: Option<String>,
    /// The contents of a file of rules that go before the shipped ones.
    pub tensor_core_rules: Option<String>,
    /// The contents of a file of device peaks that go before the shipped ones.
    pub device_peaks: Option<String>,
}

/// [`Settings`], checked and ready for use.
#[derive(Debug, Default)]
pub struct Options {
    pub link: link::Options,
    pub device_peaks: DevicePeaks,
}

impl Settings {
    pub fn compile(&self) -> Result<Options> {
        let step_marker = self.step_marker.as_deref().map(Regex::new).transpose().context("--step-marker")?;
        let rules = self.tensor_core_rules.as_deref().unwrap_or_default();
        let tensor_cores = TensorCoreRules::with_own(rules).context("--tensor-core-rules")?;
        let peaks = self.device_peaks.as_deref().unwrap_or_default();
        let device_peaks = DevicePeaks::with_own(peaks).context("--device-peaks")?;
        Ok(Options { link: link::Options { step_marker, tensor_cores }, device_peaks })
    }
}
