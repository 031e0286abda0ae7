//! Products of few rows are fused with each other, with the norm before them, and with the gate or the residual after them.

use opwright::prelude::*;
use opwright::quantized::Weight;
use opwright::{graph, ops};
use support::gguf::q8_0;
use support::*;

fn check_fusions(place: Place) -> Result<()> {
    let dense =
        |rows| Weight::from(noise(&[rows, 64]).to_dtype(DType::BF16).unwrap()).to(place).unwrap();
    let packed = |rows| {
        let bytes = tensor(&q8_0(&noise(&[rows, 64]).to_vec().unwrap()), &[rows, 68]);
        Weight::quantized(bytes, "q8_0").unwrap().to(place).unwrap()
    };
    let (weights, gain) = (
        [dense(64), packed(64), packed(20), dense(7), dense(30), packed(64)],
        noise(&[64]).to(place)?,
    );
    let bias = counting(&[64]).to(place)?;
    let exactly = |index: usize, x: &Tensor, bias| match weights[index].format() {
        Some(_) => {
            ops::quantized_linear::with().exact(true).call(x, weights[index].stored(), bias, "q8_0")
        }
        None => weights[index].linear(x, bias),
    };
    let (norm, times) =
        (|x: &Tensor| ops::rms_norm(x, Some(&gain)), |index, x: &Tensor| exactly(index, x, None));

    type Function<'a> = &'a (dyn Fn(&Tensor) -> Result<Vec<Tensor>> + Sync);
    let cases: [(Function, &[&str]); _] = [
        (&|x| [0, 3, 4].map(|it| times(it, &norm(x)?)).into_iter().collect(), &["project"]),
        (&|x| (0..5).map(|it| times(it, &norm(x)?)).collect(), &["project"; 2]),
        (&|x| Ok(vec![(x + exactly(1, x, Some(&bias))?)?, (times(0, x)? + x)?]), &["project"; 2]),
        (
            &|x| Ok(vec![(ops::silu(&times(5, &norm(x)?)?)? * times(1, &norm(x)?)?)?]),
            &["project_gated"],
        ),
        // The norm's result is wanted for itself too.
        (&|x| Ok(vec![times(2, &norm(x)?)?, norm(x)?]), &["rms_norm", "project"]),
    ];
    for ((function, expected), rows) in
        cases.iter().flat_map(|case| [1, 3, 8].map(|rows| (case, rows)))
    {
        let (x, compiled) = (noise(&[rows, 1, 64]).to(place)?, graph::compile(function));
        let plan = compiled.plan(&x)?;
        let steps = plan.steps().into_iter().filter(|it| !it.writes.is_empty()).map(|it| it.name);
        assert_eq!(&Vec::from_iter(steps.filter(|it| !it.contains("copy"))), expected, "{plan}");
        for (found, expected) in compiled.run(&x)?.iter().zip(function(&x)?) {
            assert_close(found, &numbers(&expected), 2e-3);
        }
    }

    // A product that reads `x` before a write to it is not joined with one after that.
    let function = |x: &Tensor| Ok([times(0, x)?, times(1, &ops::neg_(x)?)?]);
    let x = noise(&[1, 64]).to(place)?;
    for (found, expected) in graph::compile(function).run(&x.copy()?)?.iter().zip(function(&x)?) {
        assert_close(found, &numbers(&expected), 2e-3);
    }
    Ok(())
}

#[test]
fn they_are_fused_on_the_cpu() -> Result<()> {
    check_fusions(Place::Cpu)
}

mod gpu {
    #[test]
    #[ignore = "needs OPWRIGHT_GPU"]
    fn they_are_fused() -> opwright::Result<()> {
        super::check_fusions(support::gpu())
    }
}
