//! The ops of the runtime's own: the sums that gradients and collectives need.

use super::backward::{Backward, Saved, SavedArgument};
use super::call::{Flag, Input};
use super::op::{Op, Rule};
use super::policy::Policy;
use super::rows::Along;
use super::shapes::{Dim, Pattern, Shapes};
use crate::dtype::{Bool, Element, c64, c128};
use crate::error::Result;
use crate::kernel::Tier;
use crate::kernel::erased::{
    Attr, Body, Form, Groups, Kernel, KernelName, Lane, Port, Requirement, Strip, StripLoop,
    Symbol, Traced, Tracer, run_strip,
};
use crate::math::{Role, row};
use crate::tensor::Tensor;
use crate::{bf16, f16};

static NAME: KernelName = KernelName::new("accumulate");
static OP: Op = Op::new("accumulate", &["total", "term"], &["out"])
    .infer_meta(Rule::Broadcast)
    .kernel(&NAME)
    .backward(&Backward::Op {
        takes: &[SavedArgument::Gradient(0)],
        gives: &[0, 1],
        call: pass_on,
    });

fn pass_on(saved: &Saved) -> Result<Groups<Tensor>> {
    Ok([&saved.gradients[0]; 2].into_iter().cloned().collect())
}

#[expect(unsafe_code, reason = "linkme flags its linker section")]
mod registration {
    use crate::kernel::erased::{REGISTRY, Registration};

    #[linkme::distributed_slice(REGISTRY)]
    static KERNELS: Registration = Registration::Kernels(&super::NAME, &super::KERNELS);
    #[linkme::distributed_slice(REGISTRY)]
    static ALONG_KERNELS: Registration =
        Registration::Kernels(&super::ALONG_NAME, &super::ALONG_KERNELS);
}

static KERNELS: [Kernel; 12] = [
    kernel::<Bool>(),
    kernel::<u8>(),
    kernel::<i8>(),
    kernel::<i16>(),
    kernel::<i32>(),
    kernel::<i64>(),
    kernel::<f16>(),
    kernel::<bf16>(),
    kernel::<f32>(),
    kernel::<f64>(),
    kernel::<c64>(),
    kernel::<c128>(),
];

/// Adds two tensors of one shape, dtype and place. It ignores the thread's policy, since this is the runtime's own work
/// and not an op that the user called.
pub(crate) fn accumulate(total: &Tensor, term: &Tensor) -> Result<Tensor> {
    let inputs = [total, term].map(|tensor| Input::prepare(tensor, Flag::Default));
    Policy::PERMISSIVE.scope(|| OP.call(&inputs, &[]).run_single())
}

const fn kernel<T: Element<Compute: Lane>>() -> Kernel {
    Kernel {
        place: "cpu",
        dtype: Some(T::DTYPE),
        tier: Tier::Reference,
        layout: None,
        inputs: const { &[Requirement::of(T::DTYPE, Form::Strided); 2] },
        outputs: const { &[Requirement::of(T::DTYPE, Form::Strided)] },
        body: Body::Elementwise(run_strip::<Sum, T::Compute>, trace),
        runs_when_empty: false,
        origin: "`accumulate` of the runtime",
    }
}

enum Sum {}

impl<T: Lane> StripLoop<T> for Sum {
    #[inline(always)]
    fn run(mut strip: Strip<'_, '_>) -> Result<()> {
        let terms = strip.input::<T>()?.iter().zip(strip.input::<T>()?);
        strip
            .output()?
            .iter_mut()
            .zip(terms)
            .for_each(|(out, (&total, &term))| *out = total + term);
        Ok(())
    }
}

fn trace(mut tracer: Tracer<'_>) -> Result<()> {
    (tracer.input::<Symbol>(Role::Element) + tracer.input(Role::Element)).output();
    Ok(())
}

static ALONG_NAME: KernelName = KernelName::new("accumulate");
static ALONG: Op = Op::new("accumulate", &["terms"], &["out"])
    .shapes(&Shapes {
        names: &["width"],
        inputs: &[Some(Pattern { has_leading: true, dims: &[Dim::Name(0)] })],
        outputs: &[Pattern { has_leading: true, dims: &[] }],
    })
    .rows(Along { axes: (0, "axes"), keepdim: None })
    .kernel(&ALONG_NAME)
    .backward(&Backward::Derive);

static ALONG_KERNELS: [Kernel; 4] =
    [along_kernel::<f16>(), along_kernel::<bf16>(), along_kernel::<f32>(), along_kernel::<f64>()];

/// Sums a float tensor along `axes`, of which there is at least one. It ignores the policy, as [`accumulate`] does.
pub(crate) fn sum_along(terms: &Tensor, axes: &[i64]) -> Result<Tensor> {
    let inputs = [Input::prepare(terms, Flag::Default)];
    Policy::PERMISSIVE.scope(|| ALONG.call(&inputs, &[Attr::from(axes)]).run_single())
}

const fn along_kernel<T: Element<Compute: Lane>>() -> Kernel {
    Kernel {
        inputs: const { &[Requirement::of(T::DTYPE, Form::Rows(Port::ELEMENT))] },
        outputs: const { &[Requirement::of(T::DTYPE, Form::Rows(Port { role: Role::Row, parts: 1 }))] },
        body: Body::Rows(|mut tracer| {
            row::sum(tracer.input::<Symbol>(Role::Element)).output();
            Ok(())
        }),
        ..kernel::<T>()
    }
}
