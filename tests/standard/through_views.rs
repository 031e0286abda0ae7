//! Writing by index into a view with gaps. It runs on each device that is present.

use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{device, graph, ops};
use support::*;

type Write = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

const WRITES: [Write; 3] = [
    |x, index, source| ops::index_copy_::with().axis(1).call(x, index, source),
    |x, index, source| ops::index_add::with().axis(1).call_(x, index, source),
    |x, index, source| {
        ops::scatter_add::with().axis(1).call_(
            x,
            &index.unsqueeze(1)?.expand(source.dims())?,
            source,
        )
    },
];

/// Views of `[3, 400, 2, 6]` that have the dims `[3, 400, 6]`.
const VIEWS: [fn(&Tensor) -> Result<Tensor>; 3] = [
    |all| all.select(2, 1),
    |all| all.select(2, 0)?.flip(1)?.flip(2),
    |all| all.reshape(&[6, 2, 400, 3])?.select(1, 1)?.transpose(0, 2),
];

#[test]
fn a_view_gets_what_a_contiguous_copy_gets_and_its_gaps_stay() -> Result<()> {
    let many: Vec<_> = (0..300).map(|it| it * 7 % 250).collect();
    for place in [Place::Cpu].into_iter().chain(device::present()) {
        for (write, view) in WRITES.into_iter().flat_map(|write| VIEWS.map(|view| (write, view))) {
            for index in [vector(&[399i64, 5, 5]), vector(&many)] {
                let (expected, source) =
                    (counting(&[3, 400, 2, 6]), counting(&[3, index.numel(), 6]));
                let all = expected.copy()?.to(place)?;
                view(&expected)?.copy_from(&write(
                    &view(&expected)?.contiguous()?,
                    &index,
                    &source,
                )?)?;
                write(&view(&all)?, &index.to(place)?, &source.to(place)?)?;
                assert_holds(&all, &numbers(&expected));
            }
        }
    }
    Ok(())
}

#[test]
fn a_write_through_a_view_takes_no_memory_for_the_rest_of_it() -> Result<()> {
    process::alone(|| {
        let all = Tensor::zeros(&[3, 100_000, 2, 6], DType::F32)?;
        let (view, inputs) = (all.select(2, 1)?, [vector(&[77i64]), counting(&[3, 1, 6])]);
        let before = Allocator::host().statistics().peak_bytes;
        for write in WRITES {
            write(&view, &inputs[0], &inputs[1])?;
            graph::compile(|[index, source]: &[Tensor; 2]| {
                write(&view, index, source)?.narrow(1, 0, 1)
            })
            .run(&inputs)?;
        }
        assert!(Allocator::host().statistics().peak_bytes - before < 100_000);
        assert_holds(&view.select(1, 77)?, &numbers(&(&inputs[1] * 5)?));
        Ok(())
    })
}
