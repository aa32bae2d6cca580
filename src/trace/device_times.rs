//! Holds the device work beneath each op that has any.

use super::ids::{DeviceTimeId, IdVec, PartsId};
use super::intervals::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceTime {
    pub total: Nanos,
    pub own: Nanos,
    pub tensor_core: Nanos,
    pub own_tensor_core: Nanos,
    /// In compute kernels whose use of Tensor Cores is unknown.
    pub unknown: Nanos,
    pub own_unknown: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(4))]
struct Sums {
    total: Nanos,
    own: Nanos,
    parts: Option<PartsId>,
}

/// Most ops have no time on Tensor Cores and none that is unknown, so those parts are stored apart.
#[derive(Debug, Default)]
pub struct DeviceTimes {
    sums: IdVec<DeviceTimeId, Sums>,
    parts: IdVec<PartsId, [Nanos; 4]>,
}

impl DeviceTimes {
    pub fn count(&self) -> usize {
        self.sums.len()
    }

    #[inline]
    pub fn get(&self, id: DeviceTimeId) -> DeviceTime {
        let Sums { total, own, parts } = self.sums[id];
        let [tensor_core, own_tensor_core, unknown, own_unknown] = parts.map_or([0; 4], |parts| self.parts[parts]);
        DeviceTime { total, own, tensor_core, own_tensor_core, unknown, own_unknown }
    }

    /// Adds `more` to an op's time, and gives the op one if it has none.
    #[inline]
    pub fn add(&mut self, id: &mut Option<DeviceTimeId>, more: DeviceTime) {
        let id = *id.get_or_insert_with(|| self.sums.add(Sums::default()));
        let sums = &mut self.sums[id];
        (sums.total, sums.own) = (sums.total + more.total, sums.own + more.own);
        if more.tensor_core != 0 || more.unknown != 0 {
            let parts = *sums.parts.get_or_insert_with(|| self.parts.add([0; 4]));
            let more = [more.tensor_core, more.own_tensor_core, more.unknown, more.own_unknown];
            self.parts[parts].iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        }
    }
}
