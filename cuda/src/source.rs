//! CUDA C, and the entry point that is written around a function of it.
#![expect(unsafe_code, reason = "nothing checks the C of a source")]

use crate::arguments::CType;

/// A file of CUDA C, with functions for [`CudaLaunch::run`](crate::CudaLaunch::run).
///
/// A function is `__device__`, or has no such mark, and returns `void`. It may be a template. The back end writes its
/// `__global__` entry point from the arguments' types, so a function that declares other types does not compile. The
/// prelude is included already, and no header of the toolkit is available.
#[derive(Debug)]
pub struct Source {
    name: &'static str,
    text: &'static str,
}

impl Source {
    /// Makes a source of `text`. The compiler's messages call it `name`.
    ///
    /// # Safety
    /// With the grids and the arguments that it is run with, each function must touch only the memory of those
    /// arguments, whatever the tensors hold, and write only what it is given as writable. A GPU can reach every other
    /// tensor, and the host's pinned memory too.
    pub const unsafe fn new(name: &'static str, text: &'static str) -> Self {
        Self { name, text }
    }

    /// The text with the prelude included, and with the source's name for the compiler's messages.
    pub(crate) fn text(&self) -> String {
        let name: String =
            self.name.chars().filter(|c| !c.is_control() && !matches!(c, '"' | '\\')).collect();
        let text = self.text.trim_start_matches('\u{feff}');
        format!("#include \"opwright/prelude.cuh\"\n#line 1 \"{name}\"\n{text}\n\n")
    }
}

/// The name of the entry point of `function`, which NVIDIA's profilers show.
pub(crate) fn entry_name(function: &str) -> String {
    let words =
        function.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    ["opwright"].into_iter().chain(words).collect::<Vec<_>>().join("_")
}

/// Prints the `__global__` entry point that calls `function`. A cast picks the function with exactly these types, where
/// a plain call would convert them. Given the most `threads` in a block, the compiler keeps to the registers that they leave each.
pub(crate) fn entry(function: &str, types: &[CType], threads: Option<usize>) -> String {
    let bounds = threads.map(|most| format!("__launch_bounds__({most}) ")).unwrap_or_default();
    let list = |item: &dyn Fn(usize, &CType) -> String| {
        types.iter().enumerate().map(|(index, ty)| item(index, ty)).collect::<Vec<_>>().join(", ")
    };
    format!(
        "#line 1 \"the arguments from Rust\"\n\
         extern \"C\" __global__ void {bounds}{}({}) {{\n    static_cast<void (*)({})>(&::{function})({});\n}}\n",
        entry_name(function),
        list(&|index, ty| format!("{ty} a{index}")),
        list(&|_, ty| ty.to_string()),
        list(&|index, _| format!("a{index}")),
    )
}
