//! Records each forward op's backward node, as autograd does, with the memory that both take and give back.

use std::collections::HashMap;

use super::{frame, op};
use crate::program::{Action, Input, Span, SpanKind, Stream};
use crate::spec::Spec;

/// DistributedDataParallel all-reduces gradients once this many bytes of them are ready.
const BUCKET_BYTES: u64 = 25 << 20;

/// A differentiable op.
pub(super) struct Differentiable {
    pub name: &'static str,
    pub inputs: Vec<Input>,
    pub forward: Vec<Action>,
    pub output_bytes: u64,
    pub node: &'static str,
    pub backward: Vec<Action>,
    pub parameters: u64,
}

struct Node {
    name: &'static str,
    body: Vec<Action>,
    free_output: Action,
    parameters: u64,
}

pub(super) struct Tape<'a> {
    pub spec: &'a Spec,
    nodes: Vec<Node>,
    instances: HashMap<&'static str, i64>,
    next_address: i64,
}

impl<'a> Tape<'a> {
    pub(super) fn new(spec: &'a Spec) -> Self {
        Self { spec, nodes: Vec::new(), instances: HashMap::new(), next_address: 0x7d00_0000_0000 }
    }

    /// Returns the forward op. Its output lives until its backward node has run.
    pub(super) fn record(&mut self, mut op: Differentiable) -> Action {
        let (allocate, free_output) = self.buffer(op.output_bytes);
        op.forward.insert(0, allocate);
        let kind = SpanKind::Forward(self.nodes.len() as i64);
        self.nodes.push(Node { name: op.node, body: op.backward, free_output, parameters: op.parameters });
        Action::Span(Span::new(kind, op.name, &op.inputs, op.forward))
    }

    /// The call of a new instance of the module `class`, whose `forward` is the frame `source`.
    pub(super) fn module(&mut self, class: &'static str, source: &str, body: Vec<Action>) -> Action {
        let count = self.instances.entry(class).or_default();
        let id = *count;
        *count += 1;
        let call = frame("torch/nn/modules/module.py(1755): _call_impl", vec![frame(source, body)]);
        Action::Span(Span::new(SpanKind::Module(id), format!("nn.Module: {class}_{id}"), &[], vec![call]))
    }

    /// Returns the backward pass, and the frees of the gradients that it leaves behind.
    pub(super) fn finish(mut self) -> (Vec<Action>, Vec<Action>) {
        let (mut pass, mut gradients) = (Vec::new(), Vec::new());
        let mut ready = 0;
        while let Some(mut node) = self.nodes.pop() {
            let number = self.nodes.len() as i64;
            if node.parameters > 0 {
                let (allocate, free) = self.buffer(2 * node.parameters);
                match node.body.last_mut() {
                    Some(Action::Span(producer)) => producer.body.insert(0, allocate),
                    _ => node.body.push(allocate),
                }
                gradients.push(free);
            }
            let run = Action::Span(Span::new(SpanKind::Node(number), node.name, &[], node.body));
            pass.push(evaluate(SpanKind::Evaluate(number), node.name, vec![run, node.free_output]));
            ready += node.parameters;
            if self.spec.ranks > 1 && ready > 0 && (2 * ready >= BUCKET_BYTES || number == 0) {
                pass.push(all_reduce(std::mem::take(&mut ready)));
            }
        }
        if self.spec.ranks > 1 {
            pass.push(Action::Wait { stream: Stream::Compute, on: Stream::Nccl });
        }
        (pass, gradients)
    }

    fn buffer(&mut self, bytes: u64) -> (Action, Action) {
        let (address, bytes) = (self.next_address, bytes.next_multiple_of(512) as i64);
        self.next_address += bytes;
        (Action::Memory { address, bytes }, Action::Memory { address, bytes: -bytes })
    }
}

fn evaluate(kind: SpanKind, node: &str, body: Vec<Action>) -> Action {
    Action::Span(Span::new(kind, format!("autograd::engine::evaluate_function: {node}"), &[], body))
}

fn all_reduce(elements: u64) -> Action {
    let bucket = [Input::bf16(&[elements])];
    let launch =
        Action::Span(Span::new(SpanKind::Annotation, "nccl:all_reduce", &bucket, vec![Action::AllReduce { elements }]));
    let body = vec![Action::Wait { stream: Stream::Nccl, on: Stream::Compute }, launch];
    let comms = Action::Span(Span::new(SpanKind::Comms(elements), "record_param_comms", &[], body));
    evaluate(
        SpanKind::Op,
        "torch::autograd::AccumulateGrad",
        vec![op("c10d::allreduce_", &[Input::TensorList], vec![comms])],
    )
}
