//! Chooses the rows that an export of one step or one window keeps.

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, BooleanArray, Int64Array, RecordBatch};
use arrow_buffer::BooleanBuffer;

use crate::analysis::steps::StepRow;
use crate::schema::{Projection, Row, RowFilter, Source, Text, read_column};
use crate::tables::events::EventRow;
use crate::trace::{Nanos, Span};
use crate::units::Micros;
use crate::views::refusal::{lacks, wrong_call};

/// One end of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// On the clock of the events' `ts`.
    At(Micros),
    /// From the start of the trace.
    After(Nanos),
}

impl std::str::FromStr for Edge {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let after = || Some(Edge::After(humantime::parse_duration(text).ok()?.as_nanos().try_into().ok()?));
        let edge = text.parse().ok().map(Edge::At).or_else(after);
        edge.ok_or("neither a `ts` in microseconds nor a time from the trace's start such as `250ms`")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cut {
    #[default]
    Whole,
    Step(i64),
    Window(Option<Edge>, Option<Edge>),
}

impl Cut {
    pub fn new(step: Option<i64>, start: Option<Edge>, end: Option<Edge>) -> Result<Self> {
        match (step, start.or(end)) {
            (Some(_), Some(_)) => Err(wrong_call("give a step or a window, not both")),
            (Some(step), None) => Ok(Cut::Step(step)),
            (None, Some(_)) => Ok(Cut::Window(start, end)),
            (None, None) => Ok(Cut::Whole),
        }
    }

    pub(super) fn bounds(self, tables: &dyn Source, base: Nanos, trace_start: Nanos) -> Result<Bounds> {
        let time = |edge| match edge {
            Edge::At(Micros(time)) => base.saturating_add(time),
            Edge::After(time) => trace_start.saturating_add(time),
        };
        let window = match self {
            Cut::Step(step) => return Bounds::of_step(tables, step),
            Cut::Whole => ALWAYS,
            Cut::Window(start, end) => Span::new(start.map_or(Nanos::MIN, time), end.map_or(Nanos::MAX, time)),
        };
        if window.start >= window.end {
            return Err(wrong_call("the window must start before it ends"));
        }
        Ok(Bounds { step: None, host: window, device: window })
    }
}

const ALWAYS: Span = Span { start: Nanos::MIN, end: Nanos::MAX };

/// A cut in the tables' terms. A step's device work can run long after its span on the host, behind earlier work.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub step: Option<i64>,
    pub host: Span,
    pub device: Span,
}

/// Which rows of a table belong to a cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Belongs {
    /// By its step, in a cut to a step.
    Host,
    /// By its step if it has one.
    Device,
    /// By its time on the host alone.
    Context,
    /// By its time on the host or on the device, or by naming a process or a thread.
    Anywhere,
}

pub fn touches(span: Span, window: Span) -> bool {
    span.start < window.end && (span.end > window.start || span.start >= window.start)
}

/// The part of `span` inside a window that it touches.
pub fn clip(span: Span, window: Span) -> Span {
    Span::new(span.start.max(window.start), span.end.min(window.end))
}

impl Bounds {
    fn of_step(tables: &dyn Source, number: i64) -> Result<Self> {
        let steps = tables.rows::<StepRow>()?;
        let around = |span: fn(&StepRow) -> Span| Span::around(steps.iter().filter(|row| row.step == number).map(span));
        let host = around(|step| Span::at(step.host_start_ns, step.host_duration_ns));
        let device = around(|step| Span::at(step.start_ns, step.duration_ns));
        match (host.zip(device), steps.first().zip(steps.last())) {
            (Some((host, device)), _) => Ok(Bounds { step: Some(number), host, device }),
            (None, Some((first, last))) => Err(lacks(format!(
                "the trace has no step {number}: its steps run from {} to {}",
                first.step, last.step
            ))),
            (None, None) => Err(lacks("the trace has no steps")),
        }
    }

    /// Visits the rows that belong to the cut. The others are dropped before any of their text is decoded.
    pub fn for_each<Kept: Projection>(
        &self,
        tables: &dyn Source,
        rule: Belongs,
        mut visit: impl FnMut(Kept) -> Result<()>,
    ) -> Result<()> {
        if self.host == ALWAYS {
            return tables.for_each(visit);
        }
        let lasts = Kept::FROM.columns().any(|column| column.name == "duration_ns");
        let filter = Filter { bounds: *self, rule, lasts };
        tables.scan_where(Kept::FROM, Kept::COLUMNS, &filter, &mut |batch| {
            Kept::from_batch(batch)?.into_iter().try_for_each(&mut visit)
        })
    }
}

struct Filter {
    bounds: Bounds,
    rule: Belongs,
    /// Whether the table's rows have a duration.
    lasts: bool,
}

impl Filter {
    /// `is_in_step` is `None` for a row without a step.
    fn takes(&self, span: Span, is_in_step: Option<bool>) -> bool {
        let Bounds { step, host, device } = self.bounds;
        match (self.rule, is_in_step) {
            (Belongs::Host, _) | (Belongs::Device, Some(_)) if step.is_some() => is_in_step == Some(true),
            (Belongs::Device, _) => touches(span, device),
            (Belongs::Host | Belongs::Context, _) => touches(span, host),
            (Belongs::Anywhere, _) => touches(span, host) || touches(span, device),
        }
    }
}

impl RowFilter for Filter {
    fn columns(&self) -> &[&'static str] {
        if self.rule == Belongs::Anywhere {
            &["start_ns", "duration_ns", "phase"]
        } else {
            &["start_ns", "duration_ns", "step"]
        }
    }

    fn may_keep(&self, range: &dyn Fn(&str) -> Option<(i64, i64)>) -> bool {
        let longest = if self.lasts { range("duration_ns").map(|(_, most)| most) } else { Some(0) };
        // One more, since a row of no length touches a window that begins with it.
        let around = |((first, last), longest): ((i64, i64), i64)| {
            Span::new(first, Span::at(last, longest).end.saturating_add(1))
        };
        let span = range("start_ns").zip(longest).map_or(ALWAYS, around);
        let has_step =
            range("step").zip(self.bounds.step).is_none_or(|((first, last), step)| (first..=last).contains(&step));
        self.rule == Belongs::Anywhere || self.takes(span, Some(has_step)) || self.takes(span, None)
    }

    fn keeps(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let column = |name| batch.column_by_name(name).and_then(|array| array.as_primitive_opt::<Int64Type>());
        let starts = column("start_ns").context("the column start_ns is missing")?;
        let nulls = Int64Array::new_null(batch.num_rows());
        let [durations, steps] = ["duration_ns", "step"].map(|name| column(name).unwrap_or(&nulls));
        let phases: Vec<_> = match self.rule {
            Belongs::Anywhere => read_column::<Option<Text>>(EventRow::TABLE, batch, "phase")?.collect(),
            _ => Vec::new(),
        };
        let keeps = |row| {
            let [length, step] = [durations, steps].map(|array| array.is_valid(row).then(|| array.value(row)));
            let span = Span::at(starts.value(row), length.unwrap_or(0));
            let names_a_track = phases.get(row).is_some_and(|phase| phase.as_deref() == Some("M"));
            names_a_track || self.takes(span, step.map(|it| Some(it) == self.bounds.step))
        };
        Ok(BooleanBuffer::collect_bool(batch.num_rows(), keeps).into())
    }
}
