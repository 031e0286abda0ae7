//! How a name in a spec finds what implements it, in any crate of the program.
//!
//! The linker gathers every registration into one slice. Each name searches it on first use and
//! keeps what it found.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::{array, fmt, ptr};

use linkme::distributed_slice;

use super::arguments::{Arguments, Frame};
use super::attr::Attr;
use super::group::Groups;
use super::requirement::Requirement;
use super::strip::Strip;
use super::tracer::Tracer;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::math::Formula;
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::Layout;
use crate::tensor::Tensor;

/// Everything that the macros have registered.
#[distributed_slice]
pub static REGISTRY: [Registration];

/// What one attribute macro adds to the program.
#[derive(Debug)]
pub enum Registration {
    /// The kernels of one `#[kernel]` function: one for each dtype.
    Kernels(&'static KernelName, &'static [Kernel]),
    /// A shape rule, and where it is defined.
    Rule(&'static RuleName, RuleBody, &'static str),
    /// A hand-written function, and where it is defined.
    Function(&'static FunctionName, FunctionBody, &'static str),
}

/// The erased form of a shape rule.
pub type RuleBody = fn(Arguments<'_, Meta>) -> Result<Groups<Meta>>;

/// The erased form of a hand-written function.
pub type FunctionBody = fn(Arguments<'_, Tensor>) -> Result<Groups<Tensor>>;

/// How much a kernel is preferred. Of those that can take a call, the highest runs.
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
    /// How much the kernel is preferred.
    pub tier: Tier,
    /// The layout that the kernel works in, or `None` if it takes any strides.
    pub layout: Option<Layout>,
    /// What each tensor parameter requires of its input.
    pub inputs: &'static [Requirement],
    /// What the kernel requires of each output.
    pub outputs: &'static [Requirement],
    /// The kernel's code.
    pub body: Body,
    /// Whether the kernel runs even if every output is empty.
    pub runs_when_empty: bool,
    /// The function's path and line, for messages.
    pub origin: &'static str,
}

/// The erased form of a kernel.
#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// A function of whole tensors.
    General(fn(Frame<'_, '_>) -> Result<()>),
    /// A loop over one strip of each operand, and the same body on symbols, which traces the kernel's formula.
    Elementwise(fn(Strip<'_, '_>) -> Result<()>, fn(Tracer<'_>) -> Result<()>),
}

impl Kernel {
    /// Whether the kernel computes one element at a time.
    #[inline]
    pub fn is_elementwise(&self) -> bool {
        matches!(self.body, Body::Elementwise(..))
    }

    /// Traces an element-wise kernel with these attributes.
    pub(crate) fn formula(&self, attrs: &[&Attr<'_>]) -> Result<Formula> {
        let Body::Elementwise(_, trace) = self.body else {
            unreachable!("the kernel is element-wise")
        };
        Formula::trace(self.dtype.map_or(DType::F32, DType::compute), || trace(Tracer::new(attrs)))
    }

    /// Whether the kernel was registered for the kind of `place`.
    pub fn is_written_for(&self, place: Place) -> bool {
        self.place == place.kind() || self.place == "plugin" && crate::device::is_plug_in(place)
    }

    /// What no two kernels of a name may have in common. There is one reference kernel for each dtype, whatever its
    /// layout.
    fn key(&self) -> impl PartialEq {
        (self.place, self.dtype, self.tier, self.layout.filter(|_| self.tier != Tier::Reference))
    }
}

/// A name under `kernel.func`.
pub struct KernelName {
    name: &'static str,
    found: OnceLock<Result<Box<Kernels>, String>>,
}

struct Kernels {
    /// Every kernel, by falling tier. Within a tier, kernels for one dtype come before those for any.
    all: Vec<&'static Kernel>,
    by_dtype: [Vec<&'static Kernel>; DType::ALL.len()],
}

impl KernelName {
    /// A name that nothing is known to implement yet.
    pub const fn new(name: &'static str) -> Self {
        Self { name, found: OnceLock::new() }
    }

    /// The name.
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
        let mut all: Vec<_> = registered.flatten().collect();
        // Ties are broken by where the kernels are defined, so that the linker's order never decides.
        all.sort_by_key(|kernel| (Reverse(kernel.tier), kernel.dtype.is_none(), kernel.origin));

        for (index, kernel) in all.iter().enumerate() {
            if let Some(other) = all[..index].iter().find(|other| other.key() == kernel.key()) {
                let dtype = kernel.dtype.map_or("any dtype", DType::name);
                return Err(format!(
                    "kernel `{}` is implemented twice for {dtype} on {}: by {} and by {}",
                    self.name, kernel.place, other.origin, kernel.origin
                ));
            }
        }
        let for_dtype = |index| {
            all.iter()
                .copied()
                .filter(|kernel| kernel.dtype.is_none_or(|dtype| dtype as usize == index))
                .collect()
        };
        Ok(Box::new(Kernels { by_dtype: array::from_fn(for_dtype), all }))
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
            /// A name that nothing is known to implement yet.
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
    /// A name under `infer_meta.func`.
    RuleName, Rule, RuleBody, "shape rule", "#[infer_meta]"
}

single_name! {
    /// A hand-written function that `invoke` or `composite` names.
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
