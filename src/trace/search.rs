//! Searches events from a place that is likely near the answer.

/// `partition_point`, in time that grows with the distance from `hint` and not with the number of items.
#[inline]
pub fn partition_point_near<T>(items: &[T], hint: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let hint = hint.min(items.len());
    let (mut low, mut high, mut reach) = (hint, hint, 2);
    while items.get(high).is_some_and(&is_before) {
        (low, high, reach) = (high + 1, items.len().min(high + reach), 2 * reach);
    }
    while low > 0 && !is_before(&items[low - 1]) {
        (low, high, reach) = (low.saturating_sub(reach), low - 1, 2 * reach);
    }
    low + items[low..high].partition_point(is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_changes_no_answer() {
        let items: Vec<usize> = (0..40).collect();
        for (hint, wanted) in (0..45).flat_map(|hint| (0..=40).map(move |wanted| (hint, wanted))) {
            assert_eq!(partition_point_near(&items, hint, |&item| item < wanted), wanted);
        }
    }
}
