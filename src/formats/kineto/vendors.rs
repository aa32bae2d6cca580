//! Mends what needs the whole file to be read first: Lightning's modules, MTIA's devices, and paths from Windows.

use foldhash::HashMap;

use crate::trace::*;

pub const WINDOWS_PATH: ProblemKind = ProblemKind::repair(
    "windows_path",
    "A path's backslashes are not escaped, and look like escapes such as `\\n`. They are read as themselves.",
);

pub fn mark_lightning_modules(trace: &mut Trace) {
    trace.op_sites.update(|site| {
        if trace.strings[site.label.name].starts_with("[pl][module]") {
            site.kind = OpKind::Module;
        }
    });
}

/// Only the category of its work tells an MTIA from a GPU.
pub fn mark_mtia_devices(trace: &mut Trace) {
    let Some(category) = trace.strings.find("mtia_ccp_events") else { return };
    if trace.kernel_sites.iter().all(|site| site.label.category == Some(category)) {
        trace.header.devices.iter_mut().for_each(|device| device.has_other_matrix_units = true);
    }
}

/// Each character that has an escape of one letter, and that escape.
const ESCAPES: [(char, &str); 5] = [('\n', r"\n"), ('\t', r"\t"), ('\r', r"\r"), ('\x08', r"\b"), ('\x0c', r"\f")];

/// A frame such as `torch\nn\functional.py(1): gelu` as it was written, if its path was taken for escapes.
fn literal_frame(frame: &str) -> Option<String> {
    let (path, _) = frame.split_once(".py(")?;
    path.contains(ESCAPES.map(|(character, _)| character)).then(|| {
        // The two backslashes before a server's name were read as one.
        let written = format!("{}{path}", if path.starts_with('\\') { "\\" } else { "" });
        ESCAPES.iter().fold(written, |path, &(character, escape)| path.replace(character, escape))
            + &frame[path.len()..]
    })
}

/// The same for frames that are joined by `;`, after which Ascend's profiler begins a new line.
fn literal_stack(stack: &str) -> Option<String> {
    let separator = if stack.contains(";\r\n") { ";\r\n" } else { ";" };
    stack.split(separator).find_map(literal_frame)?;
    let frames = stack.split(separator).map(|frame| literal_frame(frame).unwrap_or_else(|| frame.to_owned()));
    Some(frames.collect::<Vec<_>>().join(separator))
}

/// PyTorch has written paths without escaping them. That is valid JSON where each folder begins with the right letter.
pub fn mend_windows_paths(trace: &mut Trace) {
    let Trace { frames, frame_sites, op_sites, ops, strings, problems, .. } = trace;
    // Looking at each distinct text is much less work than looking at each frame.
    let has_control = |bytes: &[u8]| bytes.iter().fold(false, |found, &byte| found | (byte < b' '));
    let suspects = (0..strings.count()).map(Sym::new).filter(|&text| has_control(strings.bytes(text)));
    let literals: Vec<_> = suspects.filter_map(|text| Some((text, literal_stack(&strings[text])?))).collect();
    if literals.is_empty() {
        return;
    }
    let mended: HashMap<Sym, Sym> = literals.iter().map(|(text, literal)| (*text, strings.intern(literal))).collect();
    let mend = |text: &mut Sym| *text = mended.get(text).copied().unwrap_or(*text);
    let in_stacks = ops.iter().filter(|op| op_sites[op.site].call_stack.is_some_and(|it| mended.contains_key(&it)));
    let count = in_stacks.count() + frames.iter().filter(|it| mended.contains_key(&frame_sites[it.site].name)).count();
    frame_sites.update(|site| mend(&mut site.name));
    op_sites.update(|site| site.call_stack.iter_mut().for_each(mend));
    problems.count(&WINDOWS_PATH, count);
}
