//! Views, the strided copy and element-wise loops, against a model that knows no strides.

use opwright::ops;
use opwright::prelude::*;
use proptest::prelude::*;

use crate::strategies::{base, dtypes, shapes, steps, stored_as, value_at, view_of};
use support::{numbers, seeded};

proptest! {
    #![proptest_config(seeded(400, 1))]

    #[test]
    fn any_view_converts_to_any_dtype_and_layout(
        dims in shapes(), steps in steps(true), from in dtypes(), to in dtypes(), channels_last: bool,
    ) {
        let (view, model) = view_of(&base(&dims, from), &steps);
        let layout = if channels_last { Layout::ChannelsLast } else { Layout::RowMajor };
        let converted = view.convert(to, layout).unwrap();
        prop_assert!(converted.is_contiguous_in(layout));
        prop_assert_eq!((converted.dims(), converted.dtype()), (&model.dims[..], to));
        prop_assert!(numbers(&converted) == stored_as(to, model.positions.iter().map(|&at| value_at(at, from))));
    }

    #[test]
    fn a_copy_into_any_view_changes_just_its_elements(dims in shapes(), steps in steps(false), from in dtypes(), to in dtypes()) {
        let whole = base(&dims, to);
        let (view, model) = view_of(&whole, &steps);
        view.copy_from(&base(&model.dims, from)).unwrap();

        let mut expected: Vec<_> = (0..whole.numel()).map(|at| value_at(at, to)).collect();
        model.positions.iter().enumerate().for_each(|(source, &at)| expected[at] = value_at(source, from));
        prop_assert!(numbers(&whole) == stored_as(to, expected.into_iter()));
    }

    #[test]
    fn an_elementwise_op_reads_any_views_and_broadcasts(
        dims in shapes(), steps in steps(true), dtype in dtypes(), collapsed: u8, dropped in 0..3usize,
    ) {
        let (x, model) = view_of(&base(&dims, dtype), &steps);
        let dropped = dropped.min(x.rank());
        let y_dims: Vec<_> = x.dims().iter().enumerate().skip(dropped).map(|(axis, &dim)| if collapsed >> axis & 1 == 1 { 1 } else { dim }).collect();
        let (y, y_model) = view_of(&base(&y_dims, dtype), &[]);
        let y_model = y_model.gather(model.dims.clone(), |index| {
            *index = index[dropped..].iter().zip(&y_dims).map(|(index, dim)| index % dim).collect();
        });

        let pairs = model.positions.iter().zip(&y_model.positions);
        let expected: Vec<_> = pairs.map(|(&a, &b)| f64::from(value_at(a, dtype) == value_at(b, dtype))).collect();
        prop_assert!(numbers(&ops::equal(&x, &y).unwrap()) == expected);
        prop_assert!(numbers(&ops::equal(&y, &x).unwrap()) == expected);
    }

    /// The other operand is the same view reversed, so it overlaps the target.
    #[test]
    fn an_in_place_op_on_any_view_acts_as_if_its_inputs_were_copied(dims in shapes(), steps in steps(false), dtype in dtypes(), overlaps: bool) {
        prop_assume!(!matches!(dtype, DType::C64 | DType::C128));
        let whole = base(&dims, dtype);
        let (view, model) = view_of(&whole, &steps);
        let reversed = (0..view.rank()).fold(view.clone(), |view, axis| view.flip(axis).unwrap());
        ops::maximum_(&view, &if overlaps { reversed } else { reversed.copy().unwrap() }).unwrap();

        let mut expected: Vec<_> = (0..whole.numel()).map(|at| value_at(at, dtype)).collect();
        for (&at, &other) in model.positions.iter().zip(model.positions.iter().rev()) {
            expected[at] = value_at(at, dtype).max(value_at(other, dtype));
        }
        prop_assert!(numbers(&whole) == expected);
    }
}

/// Outputs this large are written past the cache, by code that small ones never reach.
#[test]
fn streamed_outputs_are_right() -> Result<()> {
    let (rows, columns) = (2053, 3073);
    let x = base(&[rows, columns], DType::F32);
    let at = |row: usize, column: usize| value_at(row * columns + column, DType::F32);
    let table = |dims: [usize; 2], value: &dyn Fn(usize, usize) -> f64| -> Vec<f64> {
        (0..dims[0] * dims[1]).map(|flat| value(flat / dims[1], flat % dims[1])).collect()
    };

    for dtype in [DType::F32, DType::F16] {
        let transposed = table([columns, rows], &|row, column| at(column, row));
        assert!(numbers(&x.t()?.convert(dtype, Layout::RowMajor)?) == transposed);
        assert!(numbers(&ops::cast(&x, dtype)?) == table([rows, columns], &at));

        let wider = Tensor::ones(&[rows, columns + 3], dtype)?;
        wider.narrow(1, 1, columns)?.copy_from(&x)?;
        let framed = |row: usize, column: usize| {
            if (1..=columns).contains(&column) { at(row, column - 1) } else { 1.0 }
        };
        assert!(numbers(&wider) == table([rows, columns + 3], &framed));
    }
    let sums = table([rows, columns], &|row, column| at(row, column) + at(1, column));
    assert!(numbers(&ops::add(&x, &x.select(0, 1)?)?) == sums);
    Ok(())
}
