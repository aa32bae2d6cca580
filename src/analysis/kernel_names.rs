//! The short names of a trace's kernels, taken from `kernel_stats` because they are slow to work out.

use foldhash::HashMap;

use super::kernel_stats::KernelStatRow;
use crate::schema::Text;
use crate::trace::{IdVec, Kernel, KernelSiteId, Sym, Trace};

pub struct ShortNames {
    /// For each site, one full name that stands for all with its short name.
    stand_ins: IdVec<KernelSiteId, Sym>,
    short: HashMap<Sym, Text>,
}

impl ShortNames {
    pub fn new(trace: &Trace, stats: &[KernelStatRow]) -> Self {
        let named = stats.iter().filter_map(|row| Some((trace.strings.find(&row.name)?, row.short_name.clone())));
        let short: HashMap<Sym, Text> = named.collect();
        let mut firsts: HashMap<&str, Sym> = HashMap::default();
        let names = trace.kernel_sites.iter().map(|site| site.label.name);
        let stand_ins = names.map(|name| short.get(&name).map_or(name, |short| *firsts.entry(short).or_insert(name)));
        ShortNames { stand_ins: stand_ins.collect(), short }
    }

    /// Equal for kernels with the same short name.
    #[inline]
    pub fn key(&self, kernel: &Kernel) -> Sym {
        self.stand_ins[kernel.site]
    }

    /// The short form of a kernel's name. Any other name stays as it is.
    pub fn get(&self, trace: &Trace, name: Sym) -> Text {
        self.short.get(&name).cloned().unwrap_or_else(|| trace.text(name))
    }
}
