//! The examples' `--eager`.

use opwright::Result;
use opwright::graph::{self, Tensors};

type Runner<'a, I, O> = Box<dyn Fn(&I) -> Result<O> + 'a>;

/// `function` as a compiled graph, or if `is_eager` as it is.
pub fn runner<'a, I: Tensors + 'a, O: Tensors + 'a>(
    is_eager: bool,
    function: impl Fn(&I) -> Result<O> + Send + Sync + 'a,
) -> Runner<'a, I, O> {
    if is_eager {
        return Box::new(function);
    }
    let compiled = graph::compile(function);
    Box::new(move |inputs| compiled.run(inputs))
}
