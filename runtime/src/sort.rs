//! A stable sort for short lists, such as the axes of a tensor or the rows of a profile.
//!
//! The standard library's sort is compiled anew for each element type and key, to about 7 KB of code each time. Sorting
//! indices with a `dyn` comparison compiles it once, which shortens every user's build.

use std::cmp::Ordering;

use crate::shape::Dims;

/// The indices `0..len`, sorted by `compare`. Those that compare equal stay in rising order.
pub(crate) fn sorted_indices(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Dims {
    let mut indices: Dims = (0..len).collect();
    indices.sort_unstable_by(|&a, &b| compare(a, b).then(a.cmp(&b)));
    indices
}

/// The `items`, sorted by `compare`. Those that compare equal keep their order.
pub(crate) fn sorted_by<T: Clone>(items: &[T], compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
    let indices = sorted_indices(items.len(), &|a, b| compare(&items[a], &items[b]));
    indices.iter().map(|&index| items[index].clone()).collect()
}

/// The `items`, sorted by `key`. Those with equal keys keep their order.
pub(crate) fn sorted_by_key<T: Clone, K: Ord>(items: &[T], key: impl Fn(&T) -> K) -> Vec<T> {
    sorted_by(items, |a, b| key(a).cmp(&key(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_with_equal_keys_keep_their_order() {
        let items: Vec<usize> = (0..500).map(|at| at * 7919 % 503).collect();
        let mut expected = items.clone();
        expected.sort_by_key(|item| item % 5);
        assert_eq!(sorted_by_key(&items, |item| item % 5), expected);
    }
}
