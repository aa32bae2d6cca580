//! Decodes the planes, lines, events and stats of an XSpace. Events are decoded as they are visited.

use std::borrow::Cow;

use foldhash::HashMap;
use serde_json::{Map, Value as Json};

use crate::formats::ReadError;
use crate::formats::memory_use::Meter;
use crate::formats::protobuf::{Message, Value};
use crate::trace::{Nanos, Span};

/// Stats of one event or plane beyond this many are not read.
const MOST_STATS: usize = 1024;
/// Times must lie within 26 days either way, so that their sums and differences fit.
const MOST_PICOS: i64 = 1 << 61;

#[derive(Clone)]
pub enum StatValue<'a> {
    Double(f64),
    Unsigned(u64),
    Signed(i64),
    Text(Cow<'a, str>),
    Bytes(Message<'a>),
}

#[derive(Clone, Default)]
pub struct Stats<'a> {
    all: Vec<(Cow<'a, str>, StatValue<'a>)>,
    /// The [`bit`] of each name. A reader asks an event for a dozen stats, and most have one or none.
    present: u64,
}

#[inline(always)]
fn bit(name: &str) -> u64 {
    let (first, last) = (name.bytes().next().unwrap_or(0), name.bytes().next_back().unwrap_or(0));
    1 << ((name.len() * 7 + usize::from(first) * 3 + usize::from(last)) % 64)
}

impl<'a> Stats<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &StatValue<'a>)> {
        self.all.iter().map(|(name, value)| (&**name, value))
    }

    #[inline(always)]
    pub fn get(&self, name: &str) -> Option<&StatValue<'a>> {
        if self.present & bit(name) == 0 {
            return None;
        }
        self.iter().find(|stat| stat.0 == name).map(|(_, value)| value)
    }

    /// One stat can be signed in one file and unsigned in the next, so an unsigned one keeps its bits.
    #[inline(always)]
    pub fn int(&self, name: &str) -> Option<i64> {
        match *self.get(name)? {
            StatValue::Unsigned(value) => Some(value as i64),
            StatValue::Signed(value) => Some(value),
            StatValue::Double(value) => Some(value as i64),
            StatValue::Text(ref text) => text.parse::<i128>().ok().map(|value| value as i64),
            StatValue::Bytes(_) => None,
        }
    }

    pub fn float(&self, name: &str) -> Option<f64> {
        match *self.get(name)? {
            StatValue::Double(value) => Some(value).filter(|value| value.is_finite()),
            _ => self.int(name).map(|value| value as f64),
        }
    }

    /// `None` for an empty text too.
    #[inline(always)]
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            StatValue::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    pub fn message(&self, name: &str) -> Option<Message<'a>> {
        if let StatValue::Bytes(message) = self.get(name)? { Some(*message) } else { None }
    }

    /// Takes over those of `others` that are wanted and not here yet.
    pub fn inherit(&mut self, others: &Stats<'a>, wanted: impl Fn(&str) -> bool) {
        for stat in others.all.iter().filter(|stat| wanted(&stat.0)) {
            self.add(stat.0.clone(), stat.1.clone());
        }
    }

    /// Of several stats with one name, the first stays.
    #[inline(always)]
    pub fn add(&mut self, name: Cow<'a, str>, value: StatValue<'a>) {
        if self.all.len() < MOST_STATS && self.get(&name).is_none() {
            self.present |= bit(&name);
            self.all.push((name, value));
        }
    }

    /// The bytes that the names and texts take when written out.
    pub fn text_bytes(&self) -> usize {
        self.iter()
            .map(|(name, value)| name.len() + if let StatValue::Text(text) = value { text.len() } else { 8 })
            .sum()
    }

    /// All but the serialised messages.
    pub fn to_json(&self) -> Map<String, Json> {
        let members =
            self.iter().filter_map(|(name, value)| Some((name.to_owned(), serde_json::to_value(value).ok()?)));
        members.collect()
    }
}

impl serde::Serialize for StatValue<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            StatValue::Double(value) => value.serialize(serializer),
            StatValue::Unsigned(value) => value.serialize(serializer),
            StatValue::Signed(value) => value.serialize(serializer),
            StatValue::Text(text) => text.serialize(serializer),
            StatValue::Bytes(_) => Err(serde::ser::Error::custom("a message has no JSON form")),
        }
    }
}

/// What the events of one name share.
#[derive(Default)]
pub struct Metadata<'a> {
    /// Its place among the plane's, for tables indexed by it.
    pub index: usize,
    pub name: Cow<'a, str>,
    pub display_name: Cow<'a, str>,
    pub stats: Stats<'a>,
    /// See [`Stats::text_bytes`].
    pub text_bytes: usize,
}

impl Metadata<'_> {
    pub fn shown_name(&self) -> &str {
        if self.display_name.is_empty() { &self.name } else { &self.display_name }
    }
}

pub struct Line<'a> {
    pub id: i64,
    pub name: Cow<'a, str>,
    pub timestamp_ns: i64,
    message: Message<'a>,
}

impl Line<'_> {
    /// XProf adds lines that repeat the time of the others. Their ids count up from 0xdeadbeef.
    pub fn is_derived(&self) -> bool {
        [0xdead_beef, i64::from(0xdead_beef_u32 as i32)].iter().any(|&first| (first..first + 390).contains(&self.id))
    }
}

pub struct Event<'p, 'a> {
    pub metadata: &'p Metadata<'a>,
    /// Picoseconds from the [`Clock`]'s base.
    pub span: Span,
    /// Its duration was below 0, and is taken as 0.
    pub is_negative: bool,
    /// Picoseconds from the line's own base.
    pub offset: i64,
    /// Set where the event is a sum of several, and so has no start.
    pub occurrences: Option<i64>,
    pub stats: Stats<'a>,
}

/// Picoseconds since the epoch do not fit in 64 bits, so they count from a base.
#[derive(Clone, Copy)]
pub struct Clock {
    pub base: Option<Nanos>,
}

impl Clock {
    fn is_wall_time(nanos: i64) -> bool {
        (1_000_000_000_000_000_000..4_000_000_000_000_000_000).contains(&nanos)
    }

    /// Lines count from the profile's start, or in older files from the epoch.
    pub fn of(planes: &[Plane]) -> Self {
        let stated = planes.iter().find_map(|plane| plane.stats.int("profile_start_time"));
        let lines = planes.iter().flat_map(|plane| &plane.lines).map(|line| line.timestamp_ns);
        let earliest = || lines.filter(|&time| Self::is_wall_time(time)).min();
        Clock { base: stated.filter(|&time| Self::is_wall_time(time)).or_else(earliest) }
    }

    fn line_start(self, line: &Line) -> i64 {
        let base = self.base.filter(|_| Self::is_wall_time(line.timestamp_ns)).unwrap_or(0);
        (line.timestamp_ns - base).saturating_mul(1000)
    }

    /// Both ends are rounded, not the duration, so that what nests or abuts still does.
    #[inline]
    pub fn nanos(self, picos: Span) -> Span {
        let round = |picos: i64| {
            let (whole, rest) = (picos.div_euclid(1000), picos.rem_euclid(1000));
            self.base.unwrap_or(0) + whole + i64::from(rest > 500 || (rest == 500 && whole % 2 != 0))
        };
        Span::new(round(picos.start), round(picos.end))
    }
}

/// A negative duration is taken as 0.
#[inline]
pub fn picos(start: i64, duration: i64) -> Result<Span, ReadError> {
    if !(-MOST_PICOS..=MOST_PICOS).contains(&start) || duration > MOST_PICOS {
        let cause = "the time of an event is out of range: the limit is 2^61 ps (26 days) from the profile's start";
        return Err(ReadError::Invalid(cause.into()));
    }
    Ok(Span::at(start, duration.max(0)))
}

#[derive(Default)]
pub struct Plane<'a> {
    pub name: Cow<'a, str>,
    pub lines: Vec<Line<'a>>,
    pub stats: Stats<'a>,
    pub metadata: Vec<Metadata<'a>>,
    metadata_by_id: HashMap<i64, usize>,
    /// Each name, and whether its stats are read.
    stat_names: HashMap<i64, (Cow<'a, str>, bool)>,
}

impl<'a> Plane<'a> {
    pub fn read(message: Message<'a>, meter: &mut Meter) -> Result<Self, ReadError> {
        meter.add(2 * size_of::<Plane>())?;
        let mut plane = Plane { name: message.text(2), ..Default::default() };
        // The names of the stats come last on the wire, and all else needs them.
        for entry in message.messages(5) {
            meter.add(64)?;
            let name = entry.message(2).map(|stat| stat.text(2)).unwrap_or_default();
            plane.stat_names.insert(entry.int(1), (name, true));
        }
        for (number, value) in message {
            match (number, value, value.message()) {
                (3, Value::Bytes(line), _) => {
                    meter.add(2 * size_of::<Line>())?;
                    plane.add_line(line);
                }
                (4, _, Some(entry)) => plane.add_metadata(entry, meter)?,
                (6, _, Some(stat)) => {
                    meter.add(128)?;
                    plane.stat(stat).into_iter().for_each(|(name, value)| plane.stats.add(name, value));
                }
                _ => {}
            }
        }
        Ok(plane)
    }

    fn add_line(&mut self, message: Message<'a>) {
        let mut line = Line { id: 0, name: Cow::default(), timestamp_ns: 0, message };
        for (number, value) in message {
            match number {
                1 => line.id = value.int(),
                2 => line.name = value.text(),
                3 => line.timestamp_ns = value.int(),
                11 if line.name.is_empty() => line.name = value.text(),
                _ => {}
            }
        }
        self.lines.push(line);
    }

    fn add_metadata(&mut self, entry: Message<'a>, meter: &mut Meter) -> Result<(), ReadError> {
        let mut metadata = Metadata { index: self.metadata.len(), ..Default::default() };
        for (number, value) in entry.message(2).into_iter().flatten() {
            match number {
                2 => metadata.name = value.text(),
                4 => metadata.display_name = value.text(),
                5 => self.add_stat(value, &mut metadata.stats),
                _ => {}
            }
        }
        meter.add(4 * size_of::<Metadata>() + 128 * metadata.stats.all.len())?;
        metadata.text_bytes = metadata.stats.text_bytes();
        self.metadata_by_id.insert(entry.int(1), metadata.index);
        self.metadata.push(metadata);
        Ok(())
    }

    #[inline(always)]
    fn add_stat(&self, stat: Value<'a>, stats: &mut Stats<'a>) {
        if let Some(stat) = stat.message()
            && let Some((name, value)) = self.stat(stat)
        {
            stats.add(name, value);
        }
    }

    #[inline(always)]
    fn stat(&self, stat: Message<'a>) -> Option<(Cow<'a, str>, StatValue<'a>)> {
        let mut fields = stat.into_iter();
        // The key comes first, so the value can be read in the same pass.
        let key = match fields.next()? {
            (1, key) => key.int(),
            _ => {
                fields = stat.into_iter();
                stat.int(1)
            }
        };
        let (name, _) = self.stat_names.get(&key).filter(|entry| entry.1)?;
        let mut found = None;
        for (number, value) in fields {
            match number {
                2 => found = value.double().map(StatValue::Double),
                3 => found = Some(StatValue::Unsigned(value.int() as u64)),
                4 => found = Some(StatValue::Signed(value.int())),
                5 => found = Some(StatValue::Text(value.text())),
                6 => found = value.message().map(StatValue::Bytes),
                7 => found = self.stat_names.get(&value.int()).map(|entry| StatValue::Text(entry.0.clone())),
                _ => {}
            }
        }
        Some((name.clone(), found?))
    }

    /// Passes over the other stats of the plane's events.
    pub fn read_only(&mut self, names: &[&str]) {
        self.stat_names.values_mut().for_each(|(name, is_read)| *is_read = names.contains(&&**name));
    }

    /// The number after the last colon of a name such as `/device:GPU:3`.
    pub fn device(&self, prefix: &str) -> Option<i64> {
        self.name.strip_prefix(prefix)?.parse().ok()
    }

    pub fn lines_named<'p>(&'p self, name: &'p str) -> impl Iterator<Item = &'p Line<'a>> {
        self.lines.iter().filter(move |line| line.name == name)
    }

    /// Visits the events of a line. Returns how many had to be left out because their names are missing.
    pub fn for_each_event<'p>(
        &'p self,
        line: &Line<'a>,
        clock: Clock,
        mut visit: impl FnMut(&mut Event<'p, 'a>) -> Result<(), ReadError>,
    ) -> Result<usize, ReadError> {
        let line_start = clock.line_start(line);
        let (mut stats, mut nameless) = (Stats::default(), 0);
        for (number, event) in line.message {
            let Some(message) = event.message().filter(|_| number == 4) else { continue };
            let (mut id, mut offset, mut duration, mut occurrences) = (0, 0, 0, None);
            stats.all.clear();
            stats.present = 0;
            for (number, value) in message {
                match number {
                    1 => id = value.int(),
                    2 => offset = value.int(),
                    3 => duration = value.int(),
                    4 => self.add_stat(value, &mut stats),
                    5 => occurrences = Some(value.int().max(0)),
                    _ => {}
                }
            }
            let Some(&index) = self.metadata_by_id.get(&id) else {
                nameless += 1;
                continue;
            };
            let span = picos(line_start.saturating_add(offset), duration)?;
            let is_negative = duration < 0;
            let mut event = Event { metadata: &self.metadata[index], span, is_negative, offset, occurrences, stats };
            visit(&mut event)?;
            stats = event.stats;
        }
        Ok(nameless)
    }
}
