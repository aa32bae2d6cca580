//! Holds the choices of a user that change a trace's figures.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::knowledge::{Rules, StepMarker};

/// The choices as text, which a lake keeps so that a trace is always converted the same way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub step_marker: Option<String>,
    /// The contents of a file of rules for Tensor Cores that go before the shipped ones.
    pub tensor_core_rules: Option<String>,
    /// The contents of a file of device peaks that go before the shipped ones.
    pub device_peaks: Option<String>,
    /// The contents of a file of rules of any kinds. It is left out where unused, as in the lakes that lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<String>,
}

/// [`Settings`], checked and ready for use.
#[derive(Debug, Default)]
pub struct Options {
    pub step_marker: Option<StepMarker>,
    pub rules: Rules,
}

impl Settings {
    /// Whether each choice that is made here is the same in `held`.
    pub fn are_in(&self, held: &Settings) -> bool {
        let Settings { step_marker, tensor_core_rules, device_peaks, rules } = held;
        [
            (&self.step_marker, step_marker),
            (&self.tensor_core_rules, tensor_core_rules),
            (&self.device_peaks, device_peaks),
            (&self.rules, rules),
        ]
        .iter()
        .all(|(given, held)| given.is_none() || given == held)
    }

    pub fn compile(&self) -> Result<Options> {
        let step_marker = self.step_marker.as_deref().map(str::parse).transpose().context("--step-marker")?;
        let mut rules = Rules::default();
        for (flag, text, kind) in [
            ("--tensor-core-rules", &self.tensor_core_rules, Some("tensor_cores")),
            ("--device-peaks", &self.device_peaks, Some("device_peaks")),
            ("--rules", &self.rules, None),
        ] {
            rules.add(text.as_deref().unwrap_or_default(), kind).context(flag)?;
        }
        Ok(Options { step_marker, rules })
    }
}
