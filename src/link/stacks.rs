//! Finds where in the user's program each op ran: its module and its Python call stack.

use foldhash::HashMap;

use super::nesting::Sweep;
use crate::trace::{FrameId, IdVec, OpKind, Sym, Trace};

/// A call stack keeps this many of its innermost frames. All of a very deep stack would cost its depth squared.
const MOST_FRAMES: usize = 256;

pub fn assign_modules(trace: &mut Trace) {
    let Trace { ops, op_sites, op_classes, .. } = trace;
    if op_classes.iter().all(|class| class.module.is_none())
        && op_sites.iter().all(|site| site.module_hierarchy.is_none())
    {
        return;
    }
    for id in ops.ids() {
        ops[id].module = op_classes[ops[id].site].module.or_else(|| ops[ops[id].parent?].module);
    }
    for op in ops.iter_mut() {
        op.module = op.module.or(op_sites[op.site].module_hierarchy);
    }
    // A backward op hands its forward op's module down to the ops that do its work.
    let mut from_forward: IdVec<_, Option<Sym>> = Vec::with_capacity(ops.len()).into();
    for id in ops.ids() {
        let op = &ops[id];
        let own = op.forward.and_then(|forward| ops[forward].module);
        let module = own.or_else(|| from_forward[op.parent?]).filter(|_| op.kind != OpKind::Module);
        ops[id].module = module.or(op.module);
        from_forward.push(module);
    }
}

pub fn assign_call_stacks(trace: &mut Trace) {
    let Trace { ops, op_sites, frames, frame_sites, strings, .. } = trace;
    if frames.is_empty() && op_sites.iter().all(|site| site.call_stack.is_none()) {
        return;
    }
    let mut sweep = Sweep::new(frames.with_ids().map(|(id, frame)| (frame.thread, frame.span, id)));
    // Frames with the same names all the way out share a path, so each distinct stack is spelled once.
    let mut paths: HashMap<(Option<u32>, Sym), u32> = HashMap::default();
    let mut spelled: Vec<Option<Sym>> = Vec::new();
    let mut path_of: IdVec<FrameId, Option<u32>> = vec![None; frames.len()].into();
    let (mut unknown, mut text) = (Vec::new(), String::new());
    for op in ops.iter_mut() {
        op.call_stack = op_sites[op.site].call_stack.or_else(|| {
            let innermost = sweep.innermost(op.thread, op.span)?;
            let outwards = std::iter::successors(Some(innermost), |&frame| frames[frame].parent);
            unknown.extend(outwards.clone().take_while(|&frame| path_of[frame].is_none()));
            while let Some(frame) = unknown.pop() {
                let key =
                    (frames[frame].parent.and_then(|parent| path_of[parent]), frame_sites[frames[frame].site].name);
                path_of[frame] = Some(*paths.entry(key).or_insert_with(|| {
                    spelled.push(None);
                    spelled.len() as u32 - 1
                }));
            }
            Some(*spelled[path_of[innermost]? as usize].get_or_insert_with(|| {
                text.clear();
                for frame in outwards.take(MOST_FRAMES) {
                    text.push_str(&strings[frame_sites[frames[frame].site].name]);
                    text.push(';');
                }
                text.pop();
                strings.intern(&text)
            }))
        });
    }
}
