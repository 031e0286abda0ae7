//! The rotary position embedding.

use opwright::prelude::*;

#[kernel(rows, dtypes = [floats])]
pub(super) fn rotary<T: Float>([first, second]: [T; 2], cos: T, sin: T) -> [T; 2] {
    [first * cos - second * sin, second * cos + first * sin]
}
