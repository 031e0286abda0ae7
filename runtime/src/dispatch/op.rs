//! The descriptor of an op with a kernel: what its entry in the spec says, as static data.

use smallvec::SmallVec;

use super::backward::Backward;
use super::rows::Along;
use super::shapes::Shapes;
use super::sharding::SpmdRule;
use crate::dtype::{DType, Family};
use crate::kernel::erased::{Attr, Kernel, KernelName, Requirement, RuleName};
use crate::tensor::Kind;

/// An op's descriptor. Inputs, attributes and outputs are each numbered from 0.
#[derive(Debug)]
pub struct Op {
    pub(super) name: &'static str,
    pub(crate) inputs: &'static [&'static str],
    outputs: &'static [&'static str],
    pub(super) rule: Rule,
    pub(super) rule_params: Params,
    pub(super) shapes: Option<&'static Shapes>,
    pub(super) along: Option<Along>,
    pub(crate) spmd_rule: Option<SpmdRule>,
    pub(crate) backward: Option<&'static Backward>,
    pub(crate) kernel: Option<&'static KernelName>,
    pub(super) sparse_kernels: &'static [Entry],
    pub(super) kernel_params: Params,
    pub(super) data_type: &'static [DTypeSelector],
    pub(super) backend: &'static [PlaceSelector],
    pub(crate) is_random: bool,
    pub(crate) is_collective: bool,
    pub(crate) has_fixed_addresses: bool,
    pub(crate) has_side_effect: bool,
    /// Returns each attribute's default, or any value of its type if it has none. Where a fusion pattern (the spec's
    /// `fuses`) leaves out an attribute, it matches and builds only calls that have this value.
    pub(crate) blank_attrs: fn() -> Vec<Attr<'static>>,
    pub(super) inplace: &'static [(usize, usize)],
    view: &'static [(usize, usize)],
}

/// A sparse kernel in the spec's `kernel.func`: its name, and the storage kind (dense, COO, ...) of each input.
#[derive(Clone, Copy, Debug)]
pub struct Entry(pub &'static KernelName, pub &'static [Kind]);

/// The shape rule of an op: a built-in one, or the op's own. Beside `shapes`, only the op's own is run, for its checks.
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// Each output has the dims and the LoD of the rule's first input.
    Unchanged,
    /// Each output has the shape that the tensors broadcast to.
    Broadcast,
    /// The op is derived, and each output is the gradient of an input, before it is summed over broadcast axes.
    Gradient,
    /// The rule is the function of this name that is marked `#[infer_meta]`.
    Custom(&'static RuleName),
}

/// One argument in a spec's `param` list, which says what the shape rule or the kernel is passed.
#[derive(Clone, Copy, Debug)]
pub enum Param {
    /// The op's input with this index.
    Input(usize),
    /// The op's attribute with this index.
    Attr(usize),
    /// A constant that is written in the spec, and is passed like an attribute.
    Literal(&'static Attr<'static>),
}

/// Where a call gets the dtype that its kernel is chosen by: one item of the spec's `kernel.data_type`.
#[derive(Clone, Copy, Debug)]
pub enum DTypeSelector {
    /// The dtype of the input with this index.
    Input(usize),
    /// The value of the `DataType` attribute with this index.
    Attr(usize),
    /// The smallest complex dtype that can hold the values of the input with this index.
    Complex(usize),
    /// The dtype that the inputs with these indices promote to, or float32 if that is bool or an integer.
    Float(&'static [usize]),
    /// This dtype, whatever the arguments are.
    Fixed(DType),
}

/// Where a call gets the place that its kernel is chosen by: one item of the spec's `kernel.backend`.
#[derive(Clone, Copy, Debug)]
pub enum PlaceSelector {
    /// The place of the input with this index.
    Input(usize),
    /// The value of the `Place` attribute with this index.
    Attr(usize),
}

/// Which of an op's arguments its shape rule or kernel takes: all of them, or those in the spec's `param` list.
#[derive(Clone, Copy, Debug)]
pub(super) enum Params {
    All,
    Listed(&'static [Param]),
}

impl Params {
    /// The indices of the op's inputs that the rule or kernel takes. The op has `count` inputs in all.
    pub(super) fn inputs(self, count: usize) -> SmallVec<[usize; 4]> {
        match self {
            Self::All => (0..count).collect(),
            Self::Listed(params) => params
                .iter()
                .filter_map(
                    |param| if let Param::Input(index) = *param { Some(index) } else { None },
                )
                .collect(),
        }
    }

    /// The attributes that the rule or kernel takes, picked from `all` of the call's, and any constants of `param`.
    pub(super) fn attrs<'a>(self, all: &'a [Attr<'a>]) -> SmallVec<[&'a Attr<'a>; 4]> {
        let mut attrs = SmallVec::new();
        self.push_attrs(all, &mut attrs);
        attrs
    }

    /// As [`Params::attrs`], but appends to the caller's list, since returning a list would slow a small call.
    #[inline(always)]
    pub(super) fn push_attrs<'a>(
        self,
        all: &'a [Attr<'a>],
        attrs: &mut SmallVec<[&'a Attr<'a>; 4]>,
    ) {
        let Self::Listed(params) = self else {
            return all.iter().for_each(|attr| attrs.push(attr));
        };
        for param in params {
            match *param {
                Param::Input(_) => {}
                Param::Attr(index) => all.get(index).into_iter().for_each(|attr| attrs.push(attr)),
                Param::Literal(value) => attrs.push(value),
            }
        }
    }
}

impl Op {
    /// Starts a descriptor with these input and output names. Each builder method sets the spec key of its name.
    pub const fn new(
        name: &'static str,
        inputs: &'static [&'static str],
        outputs: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            inputs,
            outputs,
            rule: Rule::Unchanged,
            rule_params: Params::All,
            shapes: None,
            along: None,
            spmd_rule: None,
            backward: None,
            kernel: None,
            sparse_kernels: &[],
            kernel_params: Params::All,
            data_type: &[],
            backend: &[],
            is_random: false,
            is_collective: false,
            has_fixed_addresses: false,
            has_side_effect: false,
            blank_attrs: Vec::new,
            inplace: &[],
            view: &[],
        }
    }

    /// Sets `infer_meta.func`.
    pub const fn infer_meta(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    /// Sets `infer_meta.param`.
    pub const fn infer_meta_param(self, params: &'static [Param]) -> Self {
        Self { rule_params: Params::Listed(params), ..self }
    }

    /// Sets `shapes`.
    pub const fn shapes(self, shapes: &'static Shapes) -> Self {
        Self { shapes: Some(shapes), ..self }
    }

    /// Sets `rows`.
    pub const fn rows(self, along: Along) -> Self {
        Self { along: Some(along), ..self }
    }

    /// Sets `infer_meta.spmd_rule`.
    pub const fn spmd_rule(self, rule: SpmdRule) -> Self {
        Self { spmd_rule: Some(rule), ..self }
    }

    /// Sets `backward`.
    pub const fn backward(self, backward: &'static Backward) -> Self {
        Self { backward: Some(backward), ..self }
    }

    /// Sets the entry of `kernel.func` that takes and gives dense tensors.
    pub const fn kernel(self, name: &'static KernelName) -> Self {
        Self { kernel: Some(name), ..self }
    }

    /// Sets the entries of `kernel.func` that take or give a sparse tensor.
    pub const fn sparse_kernels(self, sparse_kernels: &'static [Entry]) -> Self {
        Self { sparse_kernels, ..self }
    }

    /// Sets `kernel.param`.
    pub const fn kernel_param(self, params: &'static [Param]) -> Self {
        Self { kernel_params: Params::Listed(params), ..self }
    }

    /// Sets `kernel.data_type`: the first selector whose argument the call has gives the dtype to choose a kernel by.
    pub const fn data_type(self, data_type: &'static [DTypeSelector]) -> Self {
        Self { data_type, ..self }
    }

    /// Sets `kernel.backend`: the first selector whose argument the call has gives the place to choose a kernel by.
    pub const fn backend(self, backend: &'static [PlaceSelector]) -> Self {
        Self { backend, ..self }
    }

    /// Sets the spec's trait `random`: the kernel takes a random number generator after its attributes.
    pub const fn random(self) -> Self {
        Self { is_random: true, ..self }
    }

    /// Sets the spec's trait `collective`: all ranks make the call together, so a graph keeps such calls in order.
    pub const fn collective(self) -> Self {
        Self { is_collective: true, ..self }
    }

    /// Sets the spec's trait `fixed_address`: a graph must give the kernel the same addresses in every run.
    pub const fn fixed_address(self) -> Self {
        Self { has_fixed_addresses: true, ..self }
    }

    /// Sets the spec's trait `pir::SideEffectTrait`: graph passes never constant-fold, merge or remove such a call.
    pub const fn side_effect(self) -> Self {
        Self { has_side_effect: true, ..self }
    }

    /// Sets the function that lists each attribute's default, or for one without a default any value of its type.
    pub const fn attrs(self, blank_attrs: fn() -> Vec<Attr<'static>>) -> Self {
        Self { blank_attrs, ..self }
    }

    /// Sets `inplace`: pairs of indices, of an input and of the output that the in-place form writes into it.
    pub const fn inplace(self, inplace: &'static [(usize, usize)]) -> Self {
        Self { inplace, ..self }
    }

    /// Sets `view`: pairs of indices, of an input and of the output that shares its memory.
    pub const fn view(self, view: &'static [(usize, usize)]) -> Self {
        Self { view, ..self }
    }

    /// The op's name in the spec.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Where the op's gradient comes from, if it has one.
    pub fn gradient(&self) -> Option<&'static Backward> {
        self.backward
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The kernel names that the spec lists under `kernel.func`, the one for dense tensors first.
    pub fn kernel_names(&self) -> impl Iterator<Item = &'static KernelName> {
        self.kernel.into_iter().chain(self.sparse_kernels.iter().map(|entry| entry.0))
    }

    /// The index of the attribute that sets the kernel's dtype, if `kernel.data_type` starts with an attribute.
    pub fn dtype_attr(&self) -> Option<usize> {
        if let [DTypeSelector::Attr(index), ..] = *self.data_type { Some(index) } else { None }
    }

    /// The arguments listed in `kernel.backend`. The first one that is present in a call sets where the kernel runs.
    pub fn place_selectors(&self) -> &'static [PlaceSelector] {
        self.backend
    }

    /// Whether the op's `kernel.data_type` can ever select a kernel of `dtype`. Ops may share a kernel name, so a
    /// kernel can be registered under this op's name that only another op reaches.
    pub fn can_choose(&self, dtype: DType) -> bool {
        match self.data_type.first() {
            Some(&DTypeSelector::Fixed(fixed)) => dtype == fixed,
            Some(DTypeSelector::Complex(_)) => dtype.family() == Family::Complex,
            Some(DTypeSelector::Float(_)) => dtype.family() >= Family::Float,
            Some(DTypeSelector::Input(_) | DTypeSelector::Attr(_)) | None => true,
        }
    }

    /// The dtype that `kernel` takes input `index` in, if the call gives it in `found`.
    pub(crate) fn needed_dtype(&self, kernel: &Kernel, index: usize, found: DType) -> DType {
        self.requirement(kernel, index).map_or(found, |requirement| requirement.dtype_for(found))
    }

    /// The dtype, layout and place that `kernel` needs for input `index`, or `None` if the kernel lacks that input.
    pub fn requirement(&self, kernel: &Kernel, index: usize) -> Option<Requirement> {
        kernel.inputs.get(self.kernel_inputs().iter().position(|&param| param == index)?).copied()
    }

    /// The numbers of the inputs that the kernel takes, in the kernel's order.
    pub(crate) fn kernel_inputs(&self) -> SmallVec<[usize; 4]> {
        self.kernel_params.inputs(self.inputs.len())
    }

    pub(super) fn input_name(&self, index: usize) -> &'static str {
        self.inputs[index].trim_start_matches("r#")
    }

    pub(crate) fn output_name(&self, index: usize) -> &'static str {
        self.outputs[index].trim_start_matches("r#")
    }

    /// The input that `output` is a view of, or that the in-place form writes it to.
    pub(super) fn reused_input(&self, output: usize) -> Option<usize> {
        self.view_source(output).or(source(self.inplace, output))
    }

    /// The input whose storage `output` shares.
    pub(super) fn view_source(&self, output: usize) -> Option<usize> {
        source(self.view, output)
    }

    /// Whether an attribute can change the kernel, its formula or the outputs' metas, and so must be in the cache's key.
    #[inline]
    pub(super) fn resolves_by_attrs(&self) -> bool {
        matches!(self.rule, Rule::Custom(_) | Rule::Gradient)
            || self.shapes.is_some()
            || self.data_type.iter().any(|it| matches!(it, DTypeSelector::Attr(_)))
            || self.backend.iter().any(|it| matches!(it, PlaceSelector::Attr(_)))
    }

    #[inline]
    pub(super) fn has_views(&self) -> bool {
        !self.view.is_empty()
    }
}

fn source(pairs: &[(usize, usize)], output: usize) -> Option<usize> {
    pairs.iter().find(|pair| pair.1 == output).map(|pair| pair.0)
}
