//! The macros of opwright. Use them through the `opwright` crate.
//!
//! No macro reads a spec. The generator writes each name's signature beside a `macro_rules!`
//! (`declare`). An attribute expands to a call of that macro (`handoff`), which passes the
//! signature on to the second stage. So a function in any crate is checked against its op, and a
//! mistake is reported at the parameter at fault.

mod declaration;
mod declare;
mod handoff;
mod include;
mod kernel;
mod parameters;
mod plain;
mod types;
mod weight_format;

use proc_macro::TokenStream;

use declaration::Role;

/// Defines `pub mod ops`, with the code that `build.rs` generated.
///
/// `include_ops!("train")` includes the spec that was given that name with `Builder::name`.
#[proc_macro]
pub fn include_ops(input: TokenStream) -> TokenStream {
    finish(include::ops(input.into()))
}

/// Gives each op a test, made from its `samples`. Put it beside `include_ops!`, with the same name.
///
/// The tests are in `op_tests`, so `cargo test op_tests::NAME` runs one. An op without samples gets
/// an ignored one.
#[proc_macro]
pub fn test_ops(input: TokenStream) -> TokenStream {
    finish(include::tests(input.into(), true))
}

/// As `test_ops!`, without the `#[test]`s: only `op_tests::NAME::under_test()`, to test the tests.
#[doc(hidden)]
#[proc_macro]
pub fn ops_under_test(input: TokenStream) -> TokenStream {
    finish(include::tests(input.into(), false))
}

/// Registers a function as a kernel, and checks it against the op's entry in the spec.
///
/// | option | meaning | default |
/// |---|---|---|
/// | `elementwise` | the function computes one element | it takes whole tensors |
/// | `rows` | the function computes one element of a row, and may call `row::sum` and the like; the op needs `shapes` | it takes whole tensors |
/// | `helper` | the function is no kernel, but one that kernels of those two forms call; no other option goes with this | |
/// | `dtypes = [f32, ...]` | what `T` stands for: `bool`, `u8`, `i8`, `i16`, `i32`, `i64`, `f16`, `bf16`, `f32`, `f64`, `c64`, `c128`, or the groups `integers`, `floats`, `complex` and `all` | one kernel for calls of any dtype |
/// | `implements = NAME` | the name under `kernel.func`, or a full path such as `opwright::ops::conv2d` or `crate::ops::sparse::add` | the function's name |
/// | `tier = tuned` | `reference`, `tuned` or `vendor` | `reference` |
/// | `runs_when_empty` | a general kernel runs, for its checks, even if every output is empty | it is skipped |
/// | `place = cpu` | the kind of place that it runs on | `cpu` |
///
/// A general kernel takes the op's arguments and then its outputs, in the types of
/// `opwright::kernel`, and returns nothing or `Result<()>`.
///
/// An element-wise or row kernel is generic over one `T`, bounded by a trait of `opwright::math`. It takes each tensor
/// as `T`, a bool tensor as `Mask<T>`, an integer one as `Integer<T>`, and an optional one in an `Option`. It returns
/// the same, or a tuple of them. Its body has `let`, expressions, calls and `if`/`else`. Float literals become `T`.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(handoff::first_stage(Role::Kernel, options.into(), item.into()))
}

/// Registers a function as the shape rule of its name, or of `implements = NAME`.
///
/// It takes each tensor as `&Meta`, in an `Option` or a `Vec` as the op says, and returns
/// `Result<Meta>`, or a tuple in the `Result` for several outputs. A name such as `sparse::X` is
/// written `sparse_X`. For an op with `shapes` it only checks, and returns `Result<()>`.
#[proc_macro_attribute]
pub fn infer_meta(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(handoff::first_stage(Role::Rule, options.into(), item.into()))
}

/// Registers a function as the one that `invoke` or `composite` names.
///
/// It is written as a shape rule is, with `Tensor` in place of `Meta`.
#[proc_macro_attribute]
pub fn function(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(handoff::first_stage(Role::Function, options.into(), item.into()))
}

/// Registers a function as the weight format of its name, and gives it a test. `opwright::quantized` has an example.
///
/// | option | meaning |
/// |---|---|
/// | `elements = 32` | the elements of a block: 1 to 256 |
/// | `bytes = 18` | the bytes of a block: 16 to 512 |
/// | `integers = TYPE` | optional: a type that implements `Integers` for the same blocks |
///
/// The function is `fn name<B: Block>(block: B, index: usize) -> Value<B>`. It is ordinary Rust, which may branch on
/// `index`. Mark any function that it calls `#[inline(always)]`.
#[proc_macro_attribute]
pub fn weight_format(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(weight_format::expand(options.into(), item.into()))
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn declare(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(declare::expand(options.into(), item.into()))
}

#[doc(hidden)]
#[proc_macro]
pub fn second_stage(input: TokenStream) -> TokenStream {
    finish(handoff::second_stage(input.into()))
}

fn finish(result: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    result.unwrap_or_else(syn::Error::into_compile_error).into()
}
