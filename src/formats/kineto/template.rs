//! Splits an event into a reusable template and its numbers.

use std::borrow::Cow;
use std::ops::Range;

use super::builder::{Numbers, Slot, Target, Template};
use super::names::{self, FlowClass, SpanClass};
use crate::formats::json::scan::{self, Member};
use crate::formats::json::{Stop, number, text};
use crate::trace::*;

pub const NUMBER_OUT_OF_RANGE: ProblemKind = ProblemKind::warning(
    "number_out_of_range",
    "An id or a size is too large for its column. It is null there and stays in `args`, and no link or sum uses it.",
);

/// Where one of an event's numbers stands in its text.
#[derive(Clone)]
pub struct Hole {
    pub slot: Slot,
    pub place: Range<usize>,
}

pub struct SplitEvent {
    pub template: Template,
    pub numbers: Numbers,
    /// Where the event's text ends.
    pub end: usize,
    /// It was counted as a problem, which a template would not do for the next one.
    pub has_problem: bool,
}

/// The members of an event, and those of its `args`.
#[derive(Default)]
pub struct Scanned {
    fields: Vec<Member>,
    args: Vec<Member>,
}

impl Scanned {
    pub fn scan(&mut self, bytes: &[u8], start: usize) -> Result<usize, Stop> {
        let Scanned { fields, args } = self;
        fields.clear();
        args.clear();
        if *bytes.get(start).ok_or(Stop::NeedMore)? != b'{' {
            return Err(Stop::Invalid);
        }
        let keep = |members: &mut Vec<Member>, key, at, depth| {
            let end = scan::value_end(bytes, at, depth)?;
            members.push(Member { key, value: at..end });
            Ok(end)
        };
        scan::object(bytes, start, 1, |key, at| match (&bytes[key.clone()], bytes.get(at)) {
            (b"args", Some(b'{')) => scan::object(bytes, at, 2, |key, at| keep(args, key, at, 2)),
            _ => keep(fields, key, at, 1),
        })
    }
}

/// Holds the buffers that splitting an event needs.
#[derive(Default)]
pub struct Splitter {
    scanned: Scanned,
    holes: Vec<Hole>,
    json: String,
    category: String,
    /// Why the trace must be refused, once an event has a time that is out of range.
    pub refusal: Option<String>,
}

impl Splitter {
    /// Splits the event that starts at `start`.
    pub fn split(&mut self, bytes: &[u8], start: usize, trace: &mut Trace) -> Result<SplitEvent, Stop> {
        let end = self.scanned.scan(bytes, start)?;
        let source = simdutf8::basic::from_utf8(&bytes[..end]).map_err(|_| Stop::Invalid)?;
        self.holes.clear();
        let Splitter { scanned, holes, json, category, refusal } = self;
        let mut reader =
            EventReader { source, trace, holes, json, numbers: Numbers::default(), far_time: None, has_problem: false };
        let template = reader.event(scanned, category);
        let EventReader { trace, numbers, far_time, has_problem, .. } = reader;
        trace.problems.count(&NUMBER_OUT_OF_RANGE, usize::from(has_problem));
        // An event that counts in no figure has a null time instead, and keeps the text in `extra`.
        let counts = template.begins || !matches!(template.target, Target::Other { .. } | Target::Nowhere);
        if let Some((key, json)) = far_time.filter(|_| counts && refusal.is_none()) {
            let event = trace.event_count + 1;
            *refusal = Some(format!("the `{key}` of event {event}, {json:.40}, is out of range: the limit is 2^62 ns"));
        }
        holes.sort_unstable_by_key(|hole| hole.place.start);
        Ok(SplitEvent { template, numbers, end, has_problem })
    }

    /// The holes of the last event, in order.
    pub fn holes(&self) -> &[Hole] {
        &self.holes
    }
}

/// A member's value. Each conversion says whether the value fitted; one that does not stays in `args`.
#[derive(Clone, Copy)]
struct Value<'a> {
    json: &'a str,
    start: usize,
}

impl<'a> Value<'a> {
    /// Numbers can come as strings.
    fn digits(self) -> (&'a [u8], Range<usize>) {
        let (digits, start) =
            text::inside(self.json).map_or((self.json, self.start), |inside| (inside, self.start + 1));
        (digits.as_bytes(), start..start + digits.len())
    }

    fn integer(self) -> Option<i64> {
        number::integer(self.digits().0)
    }

    fn wide(self, field: &mut OptInt) -> bool {
        self.integer().and_then(OptInt::checked).map(|value| *field = value).is_some()
    }

    fn small(self, field: &mut OptSmall) -> bool {
        self.integer().and_then(OptSmall::checked).map(|value| *field = value).is_some()
    }

    fn float(self, field: &mut OptFloat) -> bool {
        *field = text::inside(self.json).unwrap_or(self.json).parse().ok().into();
        field.get().is_some()
    }

    /// Three sizes, as in `[128, 1, 1]`.
    fn sizes(self, field: &mut [OptSmall; 3]) -> bool {
        let parse = || {
            let mut parts = self.json.strip_prefix('[')?.strip_suffix(']')?.split(',');
            let mut size = || OptSmall::checked(number::integer(parts.next()?.trim_ascii().as_bytes())?);
            let sizes = [size()?, size()?, size()?];
            parts.next().is_none().then_some(sizes)
        };
        parse().map(|sizes| *field = sizes).is_some()
    }
}

/// Takes from an op's argument that stays in `args`, because its column can hold what was worked out instead.
pub fn note_argument(site: &mut OpSite, key: &str, json: &str, strings: &mut Strings) {
    let value = Value { json, start: 0 };
    match key {
        "Module Hierarchy" => {
            let inside = text::inside(json).filter(|inside| !inside.is_empty());
            site.module_hierarchy = inside.map(|inside| strings.intern(&text::unescape(inside)));
        }
        "flops" | "Flops" | "FLOPS" => _ = value.wide(&mut site.flops),
        "Is Async" | "is_async" => site.is_async = json.parse().ok().or(value.integer().map(|flag| flag != 0)),
        _ => {}
    }
}

/// The text fields of an event.
#[derive(Default)]
struct Head<'a> {
    phase: Option<Cow<'a, str>>,
    category: Option<Cow<'a, str>>,
    name: Option<Cow<'a, str>>,
    pid: Option<Cow<'a, str>>,
    tid: Option<Cow<'a, str>>,
}

/// Reads one event's members into a site and numbers.
struct EventReader<'a> {
    source: &'a str,
    trace: &'a mut Trace,
    holes: &'a mut Vec<Hole>,
    json: &'a mut String,
    numbers: Numbers,
    /// The key and the text of a time that is out of range.
    far_time: Option<(&'static str, &'a str)>,
    has_problem: bool,
}

impl<'a> EventReader<'a> {
    #[inline(always)]
    fn member(&self, member: &Member) -> (&'a str, Value<'a>) {
        (
            &self.source[member.key.clone()],
            Value { json: &self.source[member.value.clone()], start: member.value.start },
        )
    }

    fn intern(&mut self, text: Option<&str>) -> Option<Sym> {
        text.map(|text| self.trace.strings.intern(text))
    }

    fn slot(&mut self, slot: Slot, value: Value<'a>) -> bool {
        let (digits, place) = value.digits();
        let number = match slot as usize {
            ..Slot::FIRST_INTEGER => number::nanos(digits),
            Slot::FIRST_SMALL.. => number::integer(digits).filter(|&number| OptSmall::checked(number).is_some()),
            _ => number::integer(digits),
        };
        let fits = number.is_some() && self.numbers[slot].get().is_none();
        if fits {
            self.numbers[slot] = number.into();
            self.holes.push(Hole { slot, place });
        }
        if number.is_none() {
            self.note_range(slot, value);
        }
        fits || value.json == "null"
    }

    /// Tells a number that is too large from text that is no number. Nothing rests on the slots that it leaves out.
    #[cold]
    fn note_range(&mut self, slot: Slot, value: Value<'a>) {
        let (digits, _) = value.digits();
        match slot {
            Slot::Start if number::is_decimal(digits) => self.far_time = Some(("ts", value.json)),
            Slot::Duration if number::is_decimal(digits) => self.far_time = Some(("dur", value.json)),
            Slot::SequenceNumber => self.has_problem |= number::is_beyond(digits, i32::MAX.into()),
            Slot::ExternalId
            | Slot::Correlation
            | Slot::Address
            | Slot::Bytes
            | Slot::TotalAllocated
            | Slot::TotalReserved => {
                self.has_problem |= number::is_beyond(digits, i64::MAX);
            }
            _ => {}
        }
    }

    fn text(&mut self, value: Value, field: &mut Option<Sym>) -> bool {
        *field = self.intern(text::inside(value.json).map(text::unescape).as_deref());
        field.is_some()
    }

    /// A value as JSON text, laid out as the profiler does, so that equal shapes are equal text in every file.
    fn shapes(&mut self, value: Value, field: &mut Option<Sym>) -> bool {
        let start = self.json.len();
        text::write_tidy(self.json, value.json, " ");
        *field = (value.json != "null").then(|| self.trace.strings.intern(&self.json[start..]));
        self.json.truncate(start);
        true
    }

    /// Offers each member to `take`, and returns those that it leaves as a JSON object.
    fn rest(&mut self, members: &[Member], mut take: impl FnMut(&mut Self, &'a str, Value<'a>) -> bool) -> Option<Sym> {
        self.json.clear();
        for member in members {
            let (key, value) = self.member(member);
            if !take(self, key, value) {
                self.json.push_str(if self.json.is_empty() { "{\"" } else { ",\"" });
                self.json.push_str(key);
                self.json.push_str("\":");
                text::write_tidy(self.json, value.json, "");
            }
        }
        (!self.json.is_empty()).then(|| {
            self.json.push('}');
            self.trace.strings.intern(self.json)
        })
    }

    fn head(&self, fields: &[Member]) -> Head<'a> {
        let mut head = Head::default();
        for member in fields {
            let (key, value) = self.member(member);
            let field = match key {
                "ph" => &mut head.phase,
                "cat" => &mut head.category,
                "name" => &mut head.name,
                "pid" => &mut head.pid,
                "tid" => &mut head.tid,
                _ => continue,
            };
            // A tool that holds ids as floats writes thread 41 as `41.0`.
            let whole = value.json.strip_suffix(".0").filter(|_| matches!(key, "pid" | "tid"));
            *field = text::plain(whole.unwrap_or(value.json));
        }
        head
    }

    fn event(&mut self, scanned: &Scanned, category: &mut String) -> Template {
        let head = self.head(&scanned.fields);
        let [phase, name, pid, tid] =
            [&head.phase, &head.name, &head.pid, &head.tid].map(|text| text.as_deref().unwrap_or(""));
        head.category.as_deref().unwrap_or("").clone_into(category);
        category.make_ascii_lowercase();

        let is_memory = matches!(phase, "i" | "I") && matches!(name, "[memory]" | "[OutOfMemory]");
        let class = if matches!(phase, "X" | "B") { names::span_class(category, name, pid) } else { SpanClass::Other };
        let has_column_for_id = class == SpanClass::Other && !is_memory && phase != "E";
        let extra = self.rest(&scanned.fields, |this, key, value| match key {
            "ph" | "cat" | "name" | "pid" | "tid" => true,
            "ts" => this.slot(Slot::Start, value),
            "dur" => !is_memory && this.slot(Slot::Duration, value),
            "id" => has_column_for_id && this.slot(Slot::FlowId, value),
            "s" => is_memory && value.json == "\"t\"",
            _ => false,
        });
        let thread = Thread { pid: self.intern(head.pid.as_deref()), tid: self.intern(head.tid.as_deref()) };
        let category_sym = self.intern(head.category.as_deref());
        let label = Label { name: self.trace.strings.intern(name), category: category_sym, args: None, extra };

        let args = scanned.args.as_slice();
        let is_module = || {
            args.iter()
                .map(|member| self.member(member))
                .any(|(key, value)| key == "Python module id" && value.json != "null")
        };
        let has_id = self.numbers[Slot::FlowId].get().is_some();
        let target = match (class, phase, names::flow_class(category)) {
            (SpanClass::Op(kind), ..) => self.op(label, kind, args),
            (SpanClass::Frame, ..) if is_module() => self.op(label, OpKind::Module, args),
            (SpanClass::Frame, ..) => self.frame(label, args),
            (SpanClass::Call, ..) => self.call(label, args),
            (SpanClass::Kernel(kind), ..) => self.kernel(label, kind, (pid, tid), args),
            _ if is_memory => self.memory(label, name != "[memory]", args),
            (_, "s" | "f" | "t", FlowClass::Repeat) => Target::Nowhere,
            (_, "s" | "f", FlowClass::Link(kind)) if has_id => Target::Flow { kind, is_start: phase == "s" },
            (_, "E", _) => self.end(label, args),
            _ => {
                let label = Label { args: self.rest(args, |_, _, _| false), ..label };
                Target::Other { phase: self.intern(head.phase.as_deref()), label }
            }
        };
        Template { target, thread: self.trace.threads.intern(thread), begins: phase == "B" }
    }

    fn op(&mut self, label: Label, kind: OpKind, args: &[Member]) -> Target {
        let mut site = OpSite { label, kind, ..OpSite::default() };
        let rest = self.rest(args, |this, key, value| match key {
            "External id" | "external id" => this.slot(Slot::ExternalId, value),
            "Ev Idx" | "Profiler Event Index" => this.slot(Slot::EventIndex, value),
            "Sequence number" => this.slot(Slot::SequenceNumber, value),
            "Fwd thread id" => value.small(&mut site.forward_thread_id),
            "Input Dims" | "Input dims" => this.shapes(value, &mut site.input_shapes),
            "Input type" => this.shapes(value, &mut site.input_types),
            "Input Strides" => this.shapes(value, &mut site.input_strides),
            "Concrete Inputs" => this.shapes(value, &mut site.concrete_inputs),
            "Call stack" => this.text(value, &mut site.call_stack),
            "Backend" => this.text(value, &mut site.backend),
            "Python module id" => value.small(&mut site.module_id),
            _ => {
                note_argument(&mut site, key, value.json, &mut this.trace.strings);
                false
            }
        });
        site.label.args = rest;
        site.call_stack = site.call_stack.filter(|&stack| stack != Sym::default());
        Target::Op(self.trace.op_sites.intern(site))
    }

    fn frame(&mut self, label: Label, args: &[Member]) -> Target {
        let args = self.rest(args, |this, key, value| match key {
            "Python id" => this.slot(Slot::PythonId, value),
            "Python parent id" => this.slot(Slot::PythonParentId, value),
            "Ev Idx" | "Profiler Event Index" => this.slot(Slot::EventIndex, value),
            _ => false,
        });
        Target::Frame(self.trace.frame_sites.intern(Label { args, ..label }))
    }

    fn launch_id(&mut self, key: &str, value: Value<'a>) -> bool {
        match key {
            "External id" | "external id" => self.slot(Slot::ExternalId, value),
            "correlation" => self.slot(Slot::Correlation, value),
            _ => false,
        }
    }

    fn call(&mut self, label: Label, args: &[Member]) -> Target {
        let mut callback_id = OptSmall::NONE;
        let args = self.rest(args, |this, key, value| match key {
            "cbid" => value.small(&mut callback_id),
            "external ts" => this.slot(Slot::ExternalTime, value),
            _ => this.launch_id(key, value),
        });
        Target::Call(self.trace.call_sites.intern(CallSite { label: Label { args, ..label }, callback_id }))
    }

    fn kernel(&mut self, label: Label, kind: KernelKind, (pid, tid): (&str, &str), args: &[Member]) -> Target {
        let mut site = KernelSite { label, kind, ..KernelSite::default() };
        let (mut queue, mut size) = (None, None);
        let rest = self.rest(args, |this, key, value| match key {
            "device" => value.wide(&mut site.device),
            "stream" => value.wide(&mut site.stream),
            "grid" => value.sizes(&mut site.shape.grid),
            "block" => value.sizes(&mut site.shape.block),
            "registers per thread" => value.small(&mut site.shape.registers_per_thread),
            "shared memory" => value.small(&mut site.shape.shared_memory_bytes),
            "blocks per SM" => value.float(&mut site.blocks_per_sm),
            "est. achieved occupancy %" => value.float(&mut site.occupancy_pct),
            "bytes" => value.wide(&mut site.bytes),
            _ => {
                match key {
                    "sycl queue" => queue = value.integer(),
                    "size" if kind == KernelKind::Memcpy => size = value.integer(),
                    _ => {}
                }
                this.launch_id(key, value)
            }
        });
        site.label.args = rest;
        let (device, stream) = if pid == names::LEGACY_DEVICE_PROCESS { (tid, "") } else { (pid, tid) };
        site.device = site.device.get().or_else(|| number::integer(device.as_bytes())).into();
        site.stream = site.stream.get().or(queue).or_else(|| names::stream_in(stream)).into();
        site.bytes = site.bytes.get().or(size).into();
        Target::Kernel(self.trace.kernel_sites.intern(site))
    }

    fn memory(&mut self, label: Label, out_of_memory: bool, args: &[Member]) -> Target {
        let (mut device_type, mut index) = (None, OptInt::NONE);
        let args = self.rest(args, |this, key, value| match key {
            "Addr" => this.slot(Slot::Address, value),
            "Bytes" => this.slot(Slot::Bytes, value),
            "Total Allocated" => this.slot(Slot::TotalAllocated, value),
            "Total Reserved" => this.slot(Slot::TotalReserved, value),
            "Ev Idx" | "Profiler Event Index" => this.slot(Slot::EventIndex, value),
            "Device Id" => value.wide(&mut index),
            "Device Type" => {
                device_type = value.integer();
                matches!(device_type, Some(0 | 1))
            }
            _ => false,
        });
        let index = index.get().filter(|&index| index >= 0 && device_type != Some(0));
        let device = MemoryDevice { device_type: device_type.and_then(names::device_type), index };
        Target::Memory(self.trace.memory_sites.intern(MemorySite {
            label: Label { args, ..label },
            device,
            out_of_memory,
        }))
    }

    fn end(&mut self, label: Label, args: &[Member]) -> Target {
        Target::End(Label { args: self.rest(args, Self::launch_id), ..label })
    }
}
