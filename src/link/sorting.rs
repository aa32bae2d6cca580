//! Sorts events, which come nearly in order and are too many to copy.

use std::cmp::Reverse;

use crate::trace::{Id, Span, ThreadId};

/// Orders spans by thread, then start, then longer first, then as they came.
pub fn sort_spans<T: Copy>(items: &mut Vec<T>, place: impl Fn(&T) -> (ThreadId, Span)) {
    group_by_thread(items, |item| place(item).0);
    let order = |item: &T| {
        let (thread, span) = place(item);
        (thread, span.start, Reverse(span.end))
    };
    sort_stably(items, order);
}

/// Takes interleaved threads apart, if moving all but the busiest aside needs little memory. It only saves time.
fn group_by_thread<T: Copy>(items: &mut Vec<T>, thread: impl Fn(&T) -> ThreadId) {
    let (mut counts, mut grouped, mut last) = (Vec::new(), true, 0);
    for run in items.chunk_by(|a, b| thread(a) == thread(b)) {
        let index = thread(&run[0]).index();
        counts.resize(counts.len().max(index + 1), 0);
        counts[index] += run.len();
        grouped &= std::mem::replace(&mut last, index) <= index;
    }
    let Some(busiest) = (0..counts.len()).max_by_key(|&index| counts[index]).filter(|_| !grouped) else { return };
    if 3 * counts[busiest] < items.len() {
        return;
    }
    let room = |(index, &count): (usize, &usize)| Vec::with_capacity(if index == busiest { 0 } else { count });
    let mut aside: Vec<Vec<T>> = counts.iter().enumerate().map(room).collect();
    items.retain(|item| {
        let index = thread(item).index();
        aside[index].extend((index != busiest).then_some(item));
        index == busiest
    });
    let before: usize = counts[..busiest].iter().sum();
    items.resize(before + counts[busiest], items[0]);
    items.copy_within(..counts[busiest], before);
    items.iter_mut().zip(aside[..busiest].iter().flatten()).for_each(|(place, &item)| *place = item);
    aside.into_iter().skip(busiest).for_each(|others| items.extend(others));
}

/// Sorts positions, then moves each item once: the standard sort would take half as much memory again as the items.
pub fn sort_stably<T: Copy, Key: Ord>(items: &mut [T], key: impl Fn(&T) -> Key) {
    if items.is_sorted_by_key(&key) {
        return;
    }
    let mut sources: Vec<u32> = (0..items.len() as u32).collect();
    sources.sort_by_key(|&source| key(&items[source as usize]));
    for start in 0..items.len() {
        if sources[start] as usize == start {
            continue;
        }
        let (displaced, mut place) = (items[start], start);
        loop {
            let source = std::mem::replace(&mut sources[place], place as u32) as usize;
            if source == start {
                items[place] = displaced;
                break;
            }
            items[place] = items[source];
            place = source;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_sort_as_the_standard_sort_has_them() {
        let mut random = fastrand::Rng::with_seed(5);
        for threads in [1, 2, 3, 20] {
            let mut item =
                |number| (ThreadId::new(random.usize(..threads)), Span::at(random.i64(0..9), random.i64(0..3)), number);
            let mut items: Vec<_> = (0..200).map(&mut item).collect();
            let mut expected = items.clone();
            expected.sort_by_key(|&(thread, span, _)| (thread, span.start, Reverse(span.end)));
            sort_spans(&mut items, |&(thread, span, _)| (thread, span));
            assert_eq!(items, expected);
        }
    }
}
