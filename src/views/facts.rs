//! What several views need to know of a trace as a whole.

use anyhow::{Context, Result};

use super::units::Micros;
use crate::analysis::devices::DeviceRow;
use crate::schema::{Source, select};
use crate::tables::traces::TraceRow;
use crate::trace::Nanos;

select! {
    pub struct Facts from TraceRow { base_time_ns: Option<i64>, start_ns: Option<i64>, peak_memory_bytes: Option<i64> }
}

impl Facts {
    pub fn read(tables: &dyn Source) -> Result<Self> {
        tables.rows()?.pop().context("the trace has no row in `traces`")
    }

    pub fn base(&self) -> Nanos {
        self.base_time_ns.unwrap_or(0)
    }

    pub fn start(&self) -> Nanos {
        self.start_ns.unwrap_or(self.base())
    }

    /// A time of the tables on the trace's own clock.
    pub fn own_clock(&self, time: Nanos) -> Micros {
        Micros(time.saturating_sub(self.base()))
    }

    /// A time on the trace's own clock as the tables give it.
    pub fn table_time(&self, time: Micros) -> Nanos {
        time.0.saturating_add(self.base())
    }
}

pub fn has_device_work(tables: &dyn Source) -> Result<bool> {
    select! { struct Device from DeviceRow { kernel_count: i64 } }
    Ok(!tables.rows::<Device>()?.is_empty())
}
