//! The strings that event tables hold but a trace does not, interned so that every text column is written alike.

use crate::analysis::short_name::short_name;
use crate::trace::{IdVec, KernelKind, KernelSiteId, MemoryRecord, MemorySiteId, OpKind, Sym, Trace};

pub struct Words {
    /// Indexed by [`OpKind`].
    pub op_kinds: [Sym; 6],
    /// Indexed by [`KernelKind`].
    pub kernel_kinds: [Sym; 3],
    pub short_names: IdVec<KernelSiteId, Sym>,
    pub device_types: IdVec<MemorySiteId, Option<Sym>>,
    memory_kinds: [Sym; 3],
}

impl Words {
    pub fn intern(trace: &mut Trace) -> Self {
        use OpKind::*;
        let Trace { strings, kernel_sites, memory_sites, .. } = trace;
        let mut known = foldhash::HashMap::default();
        let short_names = kernel_sites.iter().map(|site| {
            let name = site.label.name;
            *known.entry(name).or_insert_with(|| strings.intern(&short_name(&strings[name])))
        });
        let short_names = short_names.collect();
        let mut intern = |word: &str| strings.intern(word);
        Words {
            op_kinds: [Step, Module, DataLoader, Optimizer, Annotation, Operator].map(|kind| intern(kind.as_str())),
            kernel_kinds: [KernelKind::Kernel, KernelKind::Memcpy, KernelKind::Memset]
                .map(|kind| intern(kind.as_str())),
            short_names,
            device_types: memory_sites.iter().map(|site| site.device.device_type.map(&mut intern)).collect(),
            memory_kinds: ["allocation", "free", "out_of_memory"].map(intern),
        }
    }

    #[inline]
    pub fn memory_kind(&self, trace: &Trace, record: &MemoryRecord) -> Sym {
        let [allocation, free, out_of_memory] = self.memory_kinds;
        match record.bytes.get() {
            _ if trace.memory_sites[record.site].out_of_memory => out_of_memory,
            Some(..0) => free,
            _ => allocation,
        }
    }
}
