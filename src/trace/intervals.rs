//! Does arithmetic on half-open spans of time, and on sets of them.

use crate::memory;

/// A time or a duration in nanoseconds.
pub type Nanos = i64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
}

impl Span {
    #[inline]
    pub fn new(start: Nanos, end: Nanos) -> Self {
        Span { start, end }
    }

    /// The span that begins at `start` and lasts `duration`.
    #[inline]
    pub fn at(start: Nanos, duration: Nanos) -> Self {
        Span { start, end: start.saturating_add(duration) }
    }

    #[inline]
    pub fn duration(self) -> Nanos {
        self.end - self.start
    }

    #[inline]
    pub fn holds(self, time: Nanos) -> bool {
        self.start <= time && time < self.end
    }

    /// Whether `inner` lies inside, ends included.
    #[inline]
    pub fn contains(self, inner: Span) -> bool {
        self.start <= inner.start && inner.end <= self.end
    }

    /// Whether `inner` starts in this span and does not outlast it.
    #[inline]
    pub fn encloses(self, inner: Span) -> bool {
        self.holds(inner.start) && inner.end <= self.end
    }

    /// How long both spans last at once.
    #[inline]
    pub fn overlap(self, other: Span) -> Nanos {
        (self.end.min(other.end) - self.start.max(other.start)).max(0)
    }

    /// The shortest span around all of `spans`.
    pub fn around(spans: impl IntoIterator<Item = Span>) -> Option<Span> {
        spans.into_iter().reduce(|all, span| Span::new(all.start.min(span.start), all.end.max(span.end)))
    }
}

/// A set of instants, as sorted spans that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intervals(Vec<Span>);

impl FromIterator<Span> for Intervals {
    fn from_iter<Spans: IntoIterator<Item = Span>>(spans: Spans) -> Self {
        // Spans mostly come in order, or nested, so most merge on the way in and the sort has little to do.
        let mut merged: Vec<Span> = Vec::new();
        for span in spans.into_iter().filter(|span| span.start < span.end) {
            match merged.last_mut() {
                Some(last) if last.start <= span.start && span.start <= last.end => last.end = last.end.max(span.end),
                _ => merged.push(span),
            }
        }
        merged.sort_by_key(|span| span.start);
        merged.dedup_by(|span, last| {
            let touches = span.start <= last.end;
            if touches {
                last.end = last.end.max(span.end);
            }
            touches
        });
        Intervals(merged)
    }
}

impl Intervals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn total(&self) -> Nanos {
        self.0.iter().map(|span| span.duration()).sum()
    }

    pub fn holds(&self, time: Nanos) -> bool {
        self.0.get(self.0.partition_point(|span| span.end <= time)).is_some_and(|span| span.holds(time))
    }

    pub fn union(&self, other: &Intervals) -> Intervals {
        let (mut own, mut others) = (self.0.iter().peekable(), other.0.iter().peekable());
        let earlier = || match (own.peek(), others.peek()) {
            (Some(left), Some(right)) if right.start < left.start => others.next(),
            _ => own.next().or_else(|| others.next()),
        };
        std::iter::from_fn(earlier).copied().collect()
    }

    /// The parts inside `window`, cut to it.
    pub fn within(&self, window: Span) -> impl Iterator<Item = Span> {
        memory::check();
        let first = self.0.partition_point(|span| span.end <= window.start);
        let inside = self.0[first..].iter().take_while(move |span| span.start < window.end);
        inside.map(move |span| Span::new(span.start.max(window.start), span.end.min(window.end)))
    }

    pub fn time_within(&self, window: Span) -> Nanos {
        self.within(window).map(Span::duration).sum()
    }

    pub fn time_shared_with(&self, other: &Intervals) -> Nanos {
        other.0.iter().map(|&span| self.time_within(span)).sum()
    }

    /// The parts of `window` that the set does not cover.
    pub fn gaps(&self, window: Span) -> impl Iterator<Item = Span> {
        let mut from = window.start;
        let covered = self.within(window).chain([Span::at(window.end, 0)]);
        let gaps = covered.map(move |span| Span::new(std::mem::replace(&mut from, span.end), span.start));
        gaps.filter(|gap| gap.start < gap.end)
    }
}

/// `sum / count`, rounded half to even. `None` without a count.
pub fn mean(sum: i64, count: i64) -> Option<i64> {
    if count <= 0 {
        return None;
    }
    let (quotient, remainder) = (sum.div_euclid(count), sum.rem_euclid(count));
    let rest = count - remainder;
    Some(quotient + i64::from(remainder > rest || (remainder == rest && quotient % 2 != 0)))
}

/// The middle value, or the [`mean`] of the two in the middle.
pub fn median(values: impl IntoIterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    mean(values.get(values.len() / 2)?.saturating_add(values[(values.len() - 1) / 2]), 2)
}

/// `part / whole`. `None` where the whole is nothing.
pub fn share(part: i64, whole: i64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_covers_the_instants_of_its_spans() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut span = || Span::at(random.i64(0..50), random.i64(0..12));
            let (window, spans) = (span(), [(); 6].map(|()| span()));
            let covered = (window.start..window.end).filter(|&time| spans.iter().any(|span| span.holds(time))).count();
            let set: Intervals = spans.into_iter().collect();
            assert_eq!(set.time_within(window), covered as i64);
            assert_eq!(set.gaps(window).map(Span::duration).sum::<i64>(), window.duration() - covered as i64);
        }
    }

    #[test]
    fn means_round_half_to_even() {
        let means = [(5, 2), (7, 2), (-5, 2), (2, 3), (1, 0)].map(|(sum, count)| mean(sum, count));
        assert_eq!(means, [Some(2), Some(4), Some(-2), Some(1), None]);
    }
}
