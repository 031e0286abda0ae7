//! Prints weight formats as CUDA C, and keeps the sources that are made of them.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;
use std::sync::{LazyLock, Mutex, PoisonError};

use opwright::Result;
use opwright::cuda::Source;
use opwright::quantized::Format;
use opwright::quantized::trace::{Arithmetic, Bitwise, Step};

const HEADERS: &str = concat!(
    "#line 1 \"runs.cuh\"\n",
    include_str!("../../shared/cuda/runs.cuh"),
    "#line 1 \"blocks.cuh\"\n",
    include_str!("blocks.cuh"),
    "#line 1 \"project.cuh\"\n",
    include_str!("project.cuh"),
    "#line 1 \"the weight formats\"\n",
);

/// The sources that have been printed, by all that their text depends on. A GPU never unloads a kernel, so they stay too.
pub(super) struct Sources<K>(LazyLock<Mutex<HashMap<K, &'static Source>>>);

impl<K: Eq + Hash> Sources<K> {
    pub(super) const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// The source for `key`. If it is new, `print` appends its text to the headers.
    #[expect(unsafe_code, reason = "nothing checks CUDA C")]
    pub(super) fn get(
        &self,
        key: K,
        print: impl FnOnce(&mut String) -> Result<()>,
    ) -> Result<&'static Source> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(source) = known.get(&key) {
            return Ok(source);
        }
        let mut text = HEADERS.to_owned();
        print(&mut text)?;
        // SAFETY: each kernel takes its sizes from the tensors that it is given, whose shapes the op's rule has checked. A
        // format has been checked to read only its block, and the index into a table is masked.
        let source = Box::leak(Box::new(unsafe { Source::new("quantized.cu", text.leak()) }));
        known.insert(key, source);
        Ok(source)
    }
}

/// Appends `format` as a struct of this `name`. Integers are unsigned there, so that they wrap, and no product is fused with a
/// sum, so that an element is rounded as on the CPU.
pub(super) fn print_format(text: &mut String, name: &str, format: &Format) -> Result<()> {
    let (decoding, elements, bytes) =
        (format.decoding()?, format.block_elements(), format.block_bytes());
    let mut line =
        |line: std::fmt::Arguments<'_>| writeln!(text, "{line}").expect("a string takes any text");
    for (number, table) in decoding.tables.iter().enumerate() {
        let entries: Vec<_> = table.iter().map(|entry| format!("{:#x}", entry.to_bits())).collect();
        line(format_args!(
            "__device__ const u32 {name}_table{number}[] = {{{}}};",
            entries.join(", ")
        ));
    }
    line(format_args!(
        "struct {name} {{\n    static constexpr int ELEMENTS = {elements}, BYTES = {bytes};\n"
    ));
    line(format_args!(
        "    template <class Use> static __forceinline__ void decode(const u8* start, Use use) {{"
    ));
    line(format_args!("        const BlockBytes<BYTES> block(start);"));
    let arithmetic = |operator| match operator {
        Arithmetic::Add => '+',
        Arithmetic::Sub => '-',
        Arithmetic::Mul => '*',
    };
    let mut used = 0;
    for (number, &step) in decoding.steps.iter().enumerate() {
        let value = match step {
            Step::Read { at, .. } => format!("block.from({at})"),
            Step::Int(value) => format!("{value:#x}u"),
            Step::Float(bits) => format!("__uint_as_float({bits:#x}u)"),
            Step::Ints(operator, a, b) => format!("v{a} {} v{b}", arithmetic(operator)),
            Step::Bits(Bitwise::And, a, b) => format!("v{a} & v{b}"),
            Step::Bits(Bitwise::Or, a, b) => format!("v{a} | v{b}"),
            Step::Bits(Bitwise::Xor, a, b) => format!("v{a} ^ v{b}"),
            Step::ShiftLeft(a, count) => format!("v{a} << {count}"),
            Step::ShiftRight(a, count) => format!("u32(i32(v{a}) >> {count})"),
            Step::Floats(Arithmetic::Mul, a, b) => format!("__fmul_rn(v{a}, v{b})"),
            Step::Floats(operator, a, b) => format!("v{a} {} v{b}", arithmetic(operator)),
            Step::Divide(a, b) => format!("v{a} / v{b}"),
            Step::Convert(a) => format!("f32(i32(v{a}))"),
            Step::Reinterpret(a) => format!("__uint_as_float(v{a})"),
            Step::WidenHalf(a) => format!("widen(f16{{u16(v{a})}})"),
            Step::Entry { table, index } => {
                format!(
                    "__uint_as_float({name}_table{table}[v{index} % {}])",
                    decoding.tables[table].len()
                )
            }
        };
        line(format_args!("        [[maybe_unused]] const auto v{number} = {value};"));
        // An element is used as soon as it is there, which frees its register.
        while let Some(step) = decoding.elements.get(used).filter(|&&step| step <= number) {
            line(format_args!("        use({used}, v{step});"));
            used += 1;
        }
    }
    line(format_args!("    }}\n}};\n"));
    Ok(())
}
