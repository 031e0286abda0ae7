//! Makes a crate of [opwright](https://docs.rs/opwright) ops a Python package. `opwright new --python` sets that up.
//!
//! In `build.rs`, ask the generator for `python()`. Beside `include_ops!`, name the package in [`package!`]. It then
//! has each op as a function, a `Tensor` that is shared by DLPack, gradients, and `register_torch`.

mod aliases;
mod arguments;
mod call;
mod classes;
mod dlpack;
mod error;
mod footprint;
mod function;
mod gil;
mod gradients;
mod package;
mod pytorch;
mod tensor;

/// Defines the extension module `$name`, with the ops of the module `ops` beside it. Both are at the crate's root.
///
/// ```ignore
/// opwright::include_ops!();
/// opwright_python::package!(my_ops);
/// ```
#[macro_export]
macro_rules! package {
    ($name:ident) => {
        #[allow(unused, nonstandard_style, clippy::all, clippy::pedantic)]
        mod __python {
            use $crate::generated::{pyo3, *};

            ::core::include!(::core::concat!(::core::env!("OUT_DIR"), "/opwright/ops.python.rs"));

            #[pyo3::pymodule(crate = "crate::__python::pyo3")]
            fn $name(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
                fill(module, ::core::stringify!($name), NAMESPACES)
            }
        }
    };
}

/// The vocabulary of generated code. It is not an API to write by hand.
#[doc(hidden)]
pub mod generated {
    pub use pyo3;

    pub use crate::arguments::{Attribute, Parameter, attribute};
    pub use crate::function::Function;
    pub use crate::package::{Namespace, fill};
}
