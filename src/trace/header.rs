//! Holds what a trace says about itself and its machine.

use super::intervals::Nanos;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceProperties {
    pub id: Option<i64>,
    pub name: Option<String>,
    pub memory_bytes: Option<i64>,
    /// Major and minor.
    pub compute_capability: Option<(i64, i64)>,
    pub sm_count: Option<i64>,
    /// Its matrix units are of another sort, as a TPU's are, so the rules for Tensor Cores say nothing about it.
    pub has_other_matrix_units: bool,
}

/// What ran the job. That decides how its threads share the work, and which remedies apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framework {
    PyTorch,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The value of `traces.format`. No figure depends on it.
    pub format: &'static str,
    pub framework: Framework,
    pub base_time: Option<Nanos>,
    pub rank: Option<i64>,
    pub world_size: Option<i64>,
    pub backend: Option<String>,
    pub host: Option<String>,
    pub devices: Vec<DeviceProperties>,
    /// It holds allocations and no work, so the time of its steps tells nothing.
    pub is_snapshot: bool,
    /// It serves the processes of its file that use a device, as a loader's worker does. It has only marked steps.
    pub is_helper: bool,
    /// The whole header, as a JSON object.
    pub metadata: Option<String>,
}

impl Header {
    /// ROCm's device numbers often match no entry, so on a machine with one kind of device any entry serves.
    pub fn devices_by_id<'a>(&'a self) -> impl Fn(Option<i64>) -> Option<&'a DeviceProperties> {
        let by_id: foldhash::HashMap<_, _> = self.devices.iter().rev().filter_map(|it| Some((it.id?, it))).collect();
        let any = self.devices.first().filter(|first| self.devices.iter().all(|device| device.name == first.name));
        move |id| id.and_then(|id| by_id.get(&id).copied()).or(any)
    }
}
