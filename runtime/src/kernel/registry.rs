//! How a name in a spec finds what implements it, in any crate of the program.
//!
//! The linker gathers the registrations of all kernels, shape rules and functions into one slice. Each name searches
//! that on first use, and caches what it found.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::{array, fmt, ptr};

use linkme::distributed_slice;

use super::arguments::{Arguments, Frame};
use super::attr::Attr;
use super::gradient::Gradient;
use super::group::{Absent, Groups};
use super::requirement::Requirement;
use super::strip::Strip;
use super::tracer::Tracer;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::math::Formula;
use crate::math::formula::Builder;
use crate::math::symbol::trace;
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::Layout;
use crate::sort::sorted_by_key;
use crate::tensor::Tensor;

/// Every kernel, shape rule and function that the attribute macros have registered, in any crate of the program.
#[distributed_slice]
pub static REGISTRY: [Registration];

/// What one use of `#[kernel]`, `#[infer_meta]` or `#[function]` registers under a name of the spec.
#[derive(Debug)]
pub enum Registration {
    /// The kernels of one `#[kernel]` function: one for each dtype.
    Kernels(&'static KernelName, &'static [Kernel]),
    /// A shape rule: its name in the spec, its code, and its path and source line for error messages.
    Rule(&'static RuleName, RuleBody, &'static str),
    /// A `#[function]`: its name in the spec, its code, and its path and source line for error messages.
    Function(&'static FunctionName, FunctionBody, &'static str),
}

/// A shape rule behind an untyped signature, which `#[infer_meta]` generates: from arguments to the outputs' metas.
pub type RuleBody = fn(Arguments<'_, Meta>) -> Result<Groups<Meta>>;

/// A hand-written op body behind an untyped signature, which `#[function]` generates: from arguments to outputs.
pub type FunctionBody = fn(Arguments<'_, Tensor>) -> Result<Groups<Tensor>>;

/// A kernel's level of preference. Of the kernels that can take a call, one of the highest tier runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    /// The kernel is plain and easy to read: the definition that other kernels are tested against.
    Reference,
    /// The kernel is written for speed.
    Tuned,
    /// The kernel calls a vendor's library.
    Vendor,
}

/// One kernel, for one dtype.
#[derive(Debug)]
pub struct Kernel {
    /// The [kind](crate::Place::kind) of place that the kernel runs on, or `plugin` for every kind that [is a
    /// plug-in](crate::device::Device::IS_PLUG_IN).
    pub place: &'static str,
    /// The dtype of the calls that the kernel takes, or `None` for any.
    pub dtype: Option<DType>,
    /// The kernel's level of preference, when several can take a call.
    pub tier: Tier,
    /// The layout that tells this kernel from others of its place, dtype and tier: channels-last if a parameter asks
    /// for that, or else row-major if an input is an `In`, or else `None`.
    pub layout: Option<Layout>,
    /// What each tensor parameter requires of its input.
    pub inputs: &'static [Requirement],
    /// What the kernel requires of each output.
    pub outputs: &'static [Requirement],
    /// The kernel's code.
    pub body: Body,
    /// Whether a general kernel runs even if every output is empty, so that it can still check its inputs' values.
    pub runs_when_empty: bool,
    /// The path and source line of the kernel's Rust function, for error messages.
    pub origin: &'static str,
}

/// A kernel's code behind an untyped signature, which `#[kernel]` generates.
#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// A general kernel, which takes whole tensors.
    General(fn(Frame<'_, '_>) -> Result<()>),
    /// An element-wise kernel, twice: as a CPU loop over one strip, and as a function that traces its formula.
    Elementwise(fn(Strip<'_, '_>) -> Result<()>, fn(Tracer<'_>) -> Result<()>),
    /// A row kernel, as a function that traces its formula.
    Rows(fn(Tracer<'_>) -> Result<()>),
    /// The gradient of an element-wise or a row kernel.
    Gradient(&'static Gradient),
}

impl Kernel {
    /// Whether the kernel computes one element at a time.
    #[inline]
    pub fn is_elementwise(&self) -> bool {
        match self.body {
            Body::Elementwise(..) => true,
            Body::General(_) | Body::Rows(_) => false,
            Body::Gradient(gradient) => gradient.of.is_elementwise(),
        }
    }

    /// Whether it is a row kernel, or the gradient of one.
    pub fn has_rows(&self) -> bool {
        self.is_generated() && !self.is_elementwise()
    }

    /// Whether the kernel is written for one element, as an element-wise or a row kernel is, and so has a formula.
    #[inline]
    pub fn is_generated(&self) -> bool {
        !matches!(self.body, Body::General(_))
    }

    /// Calls this generated kernel on symbols, with these attributes, and returns its arithmetic as a formula.
    pub(crate) fn formula(&self, attrs: &[&Attr<'_>], absent: Absent) -> Result<Formula> {
        match self.body {
            Body::Elementwise(_, body) | Body::Rows(body) => {
                trace(Builder::default(), self.compute_dtype(), || body(Tracer::new(attrs, absent)))
            }
            Body::Gradient(gradient) => gradient.formula(attrs, absent),
            Body::General(_) => unreachable!("the kernel is generated"),
        }
    }

    /// The dtype of a generated kernel's arithmetic.
    pub(super) fn compute_dtype(&self) -> DType {
        self.dtype.map_or(DType::F32, DType::compute)
    }

    /// Whether the kernel was registered for the kind of `place`, such as `cuda`. One with `place = plugin` counts for
    /// every device whose back end runs such kernels.
    pub fn is_written_for(&self, place: Place) -> bool {
        self.place == place.kind() || self.place == "plugin" && crate::device::is_plug_in(place)
    }

    /// Two kernels of one name are duplicates, which is an error, if this key is equal. A faster tier may have a kernel
    /// for each layout, but each place and dtype has only one reference kernel, so its key leaves the layout out.
    fn key(&self) -> impl PartialEq {
        (self.place, self.dtype, self.tier, self.layout.filter(|_| self.tier != Tier::Reference))
    }
}

/// A kernel name from a spec's `kernel.func`, which finds and caches the kernels that are registered for it.
pub struct KernelName {
    name: &'static str,
    found: OnceLock<Result<Box<Kernels>, String>>,
}

struct Kernels {
    /// Every kernel of one name, in order of preference: by falling tier, then one dtype before any dtype.
    all: Vec<&'static Kernel>,
    by_dtype: [Vec<&'static Kernel>; DType::ALL.len()],
}

impl KernelName {
    /// Makes the name. Its kernels are looked up in the registry on first use.
    pub const fn new(name: &'static str) -> Self {
        Self { name, found: OnceLock::new() }
    }

    /// Makes a name that has this one kernel, and does not search the registry.
    pub(crate) fn of(name: &'static str, kernel: &'static Kernel) -> Self {
        Self { name, found: OnceLock::from(Ok(Kernels::new(vec![kernel]))) }
    }

    /// The kernel name as the spec writes it.
    pub fn as_str(&self) -> &'static str {
        self.name
    }

    /// The kernels for `dtype`, or all of them for `None`, the most preferred first.
    pub fn kernels(&self, dtype: Option<DType>) -> Result<&[&'static Kernel]> {
        match (self.found.get_or_init(|| self.search()), dtype) {
            (Ok(kernels), Some(dtype)) => Ok(&kernels.by_dtype[dtype as usize]),
            (Ok(kernels), None) => Ok(&kernels.all),
            (Err(clash), _) => Err(Error::unsupported(clash)),
        }
    }

    #[cold]
    fn search(&self) -> Result<Box<Kernels>, String> {
        let registered = REGISTRY.iter().filter_map(|registration| match *registration {
            Registration::Kernels(name, kernels) if ptr::eq(name, self) => Some(kernels),
            _ => None,
        });
        let all: Vec<_> = registered.flatten().collect();
        // Ties are broken by where the kernels are defined, so that the linker's order never decides.
        let all = sorted_by_key(&all, |it| (Reverse(it.tier), it.dtype.is_none(), it.origin));

        for (index, kernel) in all.iter().enumerate() {
            if let Some(other) = all[..index].iter().find(|other| other.key() == kernel.key()) {
                let dtype = kernel.dtype.map_or("any dtype", DType::name);
                return Err(format!(
                    "kernel `{}` is implemented twice for {dtype} on {}: by {} and by {}",
                    self.name, kernel.place, other.origin, kernel.origin
                ));
            }
        }
        Ok(Kernels::new(all))
    }
}

impl Kernels {
    fn new(all: Vec<&'static Kernel>) -> Box<Self> {
        let for_dtype = |index| {
            all.iter()
                .copied()
                .filter(|kernel| kernel.dtype.is_none_or(|dtype| dtype as usize == index))
                .collect()
        };
        Box::new(Self { by_dtype: array::from_fn(for_dtype), all })
    }
}

impl fmt::Display for KernelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for KernelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

macro_rules! single_name {
    ($(#[$doc:meta])* $type:ident, $variant:ident, $body:ty, $what:literal, $attribute:literal) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $type {
            name: &'static str,
            found: OnceLock<Result<$body, String>>,
        }

        impl $type {
            /// Makes the name. Its implementation is looked up in the registry on first use.
            pub const fn new(name: &'static str) -> Self {
                Self { name, found: OnceLock::new() }
            }

            pub(crate) fn body(&self) -> Result<$body> {
                let found = self.found.get_or_init(|| {
                    let registered = REGISTRY.iter().filter_map(|registration| match *registration {
                        Registration::$variant(name, body, origin) if ptr::eq(name, self) => Some((body, origin)),
                        _ => None,
                    });
                    the_only(registered, &format!("{} `{}`", $what, self.name), $attribute)
                });
                found.clone().map_err(Error::unsupported)
            }
        }
    };
}

single_name! {
    /// A shape rule's name from a spec's `infer_meta.func`, which finds the function that is registered for it.
    RuleName, Rule, RuleBody, "shape rule", "#[infer_meta]"
}

single_name! {
    /// A name from a spec's `invoke` or `composite`, which finds the `#[function]` that is registered for it.
    FunctionName, Function, FunctionBody, "function", "#[function]"
}

fn the_only<B>(
    mut found: impl Iterator<Item = (B, &'static str)>,
    what: &str,
    attribute: &str,
) -> Result<B, String> {
    match (found.next(), found.next()) {
        (Some((body, _)), None) => Ok(body),
        (Some((_, first)), Some((_, second))) => {
            Err(format!("{what} is implemented twice: by {first} and by {second}"))
        }
        (None, _) => Err(not_supplied(what, attribute)),
    }
}

pub(crate) fn not_supplied(what: &str, attribute: &str) -> String {
    format!(
        "nothing supplies {what}: mark a function `{attribute}`, \
         or link the crate that has one with `use that_crate as _`"
    )
}
