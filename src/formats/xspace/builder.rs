//! Writes the events of any kind of plane into the trace.

use super::plane::{Clock, Event, Line, Plane, StatValue, Stats};
use crate::formats::ReadError;
use crate::formats::conventions::{NEGATIVE_DURATION, name_thread};
use crate::formats::memory_use::Meter;
use crate::trace::{Label, OtherEvent, ProblemKind, Sym, ThreadId, Trace};

/// The most text that the stats of one event may stand for. A few bytes can refer to a long string many times.
const MOST_EVENT_BYTES: usize = 16 << 20;

pub const NAMELESS_EVENTS: ProblemKind = ProblemKind::partial(
    "nameless_events",
    "Events are left out because their names are not in the file. A plane's names follow all of its events.",
);

pub struct Builder<'b> {
    pub trace: Trace,
    pub meter: Meter<'b>,
    pub clock: Clock,
    /// False where only the sums are wanted. Events then lack their labels, and those that no sum needs are left out.
    pub keeps_events: bool,
    json: Vec<u8>,
}

impl<'b> Builder<'b> {
    pub fn new(meter: Meter<'b>, clock: Clock, keeps_events: bool) -> Self {
        Builder { trace: Trace::default(), meter, clock, keeps_events, json: Vec::new() }
    }

    /// Hands over each event of a line with the line's thread. Each line is read once in this way.
    pub fn read_line<'p, 'a>(
        &mut self,
        plane: &'p Plane<'a>,
        line: &Line<'a>,
        mut visit: impl FnMut(&mut Self, ThreadId, &mut Event<'p, 'a>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let (mut known, mut negative) = (None, 0);
        let nameless = plane.for_each_event(line, self.clock, |event| {
            if event.stats.text_bytes().saturating_add(event.metadata.text_bytes) > MOST_EVENT_BYTES {
                let limit = MOST_EVENT_BYTES >> 20;
                return Err(ReadError::Invalid(format!("the stats of one event pass the limit of {limit} MiB")));
            }
            let thread = *known.get_or_insert_with(|| self.named_thread(plane, line));
            self.trace.event_count += 1;
            negative += usize::from(event.is_negative);
            visit(self, thread, event)?;
            self.track()
        })?;
        self.trace.problems.count(&NEGATIVE_DURATION, negative);
        self.trace.problems.count(&NAMELESS_EVENTS, nameless);
        Ok(())
    }

    /// Tells the budget of what the last event added. Without labels, that is little.
    #[inline]
    fn track(&mut self) -> Result<(), ReadError> {
        if self.keeps_events || self.trace.event_count.is_multiple_of(256) {
            self.meter.track(&self.trace)?;
        }
        Ok(())
    }

    /// Where only the sums are wanted, one kernel is kept, to show that a device had work.
    #[inline]
    pub fn keeps_kernel(&self) -> bool {
        self.keeps_events || self.trace.kernels.is_empty()
    }

    /// Puts a whole line in `events`.
    pub fn keep_line<'a>(&mut self, plane: &Plane<'a>, line: &Line<'a>) -> Result<(), ReadError> {
        if !self.keeps_events {
            return Ok(());
        }
        self.read_line(plane, line, |builder, thread, event| {
            builder.keep(thread, event, &line.name);
            Ok(())
        })
    }

    /// Puts an event in `events`.
    pub fn keep(&mut self, thread: ThreadId, event: &mut Event, category: &str) {
        if !self.keeps_events {
            return;
        }
        if let Some(count) = event.occurrences {
            event.stats.add("num_occurrences".into(), StatValue::Signed(count));
        }
        let label = self.label(event.metadata.shown_name(), category, &event.stats, &[]);
        let span = self.clock.nanos(event.span);
        self.trace.others.push(OtherEvent {
            start: Some(span.start).filter(|_| event.occurrences.is_none()).into(),
            duration: Some(span.duration()).into(),
            thread,
            phase: Some(self.trace.strings.intern("X")),
            label,
            ..Default::default()
        });
    }

    /// The stats become the arguments, but for those that have a column.
    pub fn label(&mut self, name: &str, category: &str, stats: &Stats, in_columns: &[&str]) -> Label {
        if !self.keeps_events {
            return Label::default();
        }
        let args = self.args(stats, in_columns);
        let strings = &mut self.trace.strings;
        Label { name: strings.intern(name), category: Some(strings.intern(category)), args, extra: None }
    }

    fn args(&mut self, stats: &Stats, in_columns: &[&str]) -> Option<Sym> {
        self.json.clear();
        for (name, value) in stats.iter() {
            if !matches!(value, StatValue::Bytes(_)) && !in_columns.contains(&name) {
                self.json.push(if self.json.is_empty() { b'{' } else { b',' });
                write_text(&mut self.json, name)?;
                self.json.push(b':');
                match value {
                    StatValue::Text(text) => write_text(&mut self.json, text)?,
                    number => serde_json::to_writer(&mut self.json, number).ok()?,
                }
            }
        }
        self.json.first()?;
        self.json.push(b'}');
        self.trace.strings.intern_bytes(&self.json)
    }

    fn named_thread(&mut self, plane: &Plane, line: &Line) -> ThreadId {
        let known = self.trace.threads.len();
        let thread = self.trace.thread(&plane.name, itoa::Buffer::new().format(line.id));
        if self.trace.threads.len() > known && !line.name.is_empty() {
            name_thread(&mut self.trace, thread, &line.name);
        }
        thread
    }
}

/// Nearly no text needs an escape, and looking for one without stopping early takes many bytes at a time.
fn write_text(json: &mut Vec<u8>, text: &str) -> Option<()> {
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return serde_json::to_writer(json, text).ok();
    }
    json.push(b'"');
    json.extend_from_slice(text.as_bytes());
    json.push(b'"');
    Some(())
}
