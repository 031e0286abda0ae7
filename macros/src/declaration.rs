//! What a spec says about one kernel name, shape rule or function.
//!
//! The generator writes it as one line:
//!
//! ```text
//! [any_names] [derive] (x: Tensor, bias: Option<Tensor>, axis: i32) -> ([view|inplace] out: Tensor) @ ops.yaml:7:11
//! ```
//!
//! A tensor that is not dense has its kind, as in `Tensor<sparse_coo>`.

use proc_macro2::Span;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Ident, LitStr, Token, Type, parenthesized};

use crate::types::{Arity, argument_of, head, spelling};

/// The three things that a spec leaves to Rust functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Kernel,
    Rule,
    Function,
}

impl Role {
    const ALL: [Self; 3] = [Self::Kernel, Self::Rule, Self::Function];

    /// The generated module that declares the names of this role.
    pub(crate) fn module(self) -> Ident {
        format_ident!("{}", ["__kernels", "__rules", "__functions"][self as usize])
    }

    pub(crate) fn of_module(module: &Ident) -> syn::Result<Self> {
        let role = Self::ALL.into_iter().find(|role| role.module() == *module);
        role.ok_or_else(|| syn::Error::new(module.span(), "not a module that opwright generates"))
    }

    pub(crate) fn noun(self) -> &'static str {
        ["kernel", "shape rule", "function"][self as usize]
    }

    /// Where a spec names it.
    pub(crate) fn key(self) -> &'static str {
        ["`kernel.func`", "`infer_meta.func`", "`invoke` or `composite`"][self as usize]
    }

    /// What a shape rule or function has for a tensor.
    pub(crate) fn tensor_type(self) -> &'static str {
        if self == Self::Rule { "Meta" } else { "Tensor" }
    }
}

#[derive(Clone)]
pub(crate) struct Declaration {
    pub(crate) role: Role,
    pub(crate) name: String,
    /// `FILE:LINE:COLUMN` in the spec.
    pub(crate) location: String,
    /// False where the ops that share it name its parameters differently.
    pub(crate) has_fixed_names: bool,
    /// Whether an op takes its gradient from the kernel.
    pub(crate) derives: bool,
    pub(crate) params: Vec<Slot>,
    pub(crate) outputs: Vec<Slot>,
}

/// A parameter or an output.
#[derive(Clone)]
pub(crate) struct Slot {
    /// It may be raw.
    pub(crate) name: Ident,
    pub(crate) kind: SlotKind,
    /// The kind of a tensor that is not dense, as the spec names it.
    pub(crate) sparse: Option<String>,
}

#[derive(Clone)]
pub(crate) enum SlotKind {
    /// What a kernel for a device takes before the declared parameters.
    Launch,
    Input(Arity),
    /// The spelling of the Rust type.
    Attr(String),
    Output(Arity, Reuse),
}

/// What every op that shares the declaration says of an output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reuse {
    None,
    /// It is under `inplace` or `view`.
    InPlace,
    View,
}

impl Declaration {
    pub(crate) fn parse(role: Role, name: String, line: &LitStr) -> syn::Result<Self> {
        let line = line.value();
        let (signature, location) = line
            .split_once(" @ ")
            .ok_or_else(|| syn::Error::new(Span::call_site(), "no location"))?;
        let parser = |input: ParseStream<'_>| {
            let flags: Vec<Ident> = std::iter::from_fn(|| input.parse().ok().flatten()).collect();
            let has = |flag: &str| flags.iter().any(|it| it == flag);
            let params = slots(input, param)?;
            input.parse::<Token![->]>()?;
            Ok(Self {
                role,
                name,
                location: location.to_owned(),
                has_fixed_names: !has("any_names"),
                derives: has("derive"),
                params,
                outputs: slots(input, output)?,
            })
        };
        parser.parse_str(signature)
    }

    /// The parameters of the function that implements it. A general kernel also takes the outputs.
    pub(crate) fn slots(&self, with_outputs: bool) -> Vec<&Slot> {
        self.params.iter().chain(self.outputs.iter().filter(|_| with_outputs)).collect()
    }

    /// An error at `tokens`, which ends with what the spec declares.
    pub(crate) fn error(&self, tokens: impl quote::ToTokens, message: &str) -> syn::Error {
        let (noun, name, location) = (self.role.noun(), &self.name, &self.location);
        syn::Error::new_spanned(
            tokens,
            format!("{message}\nnote: {noun} `{name}` is declared at {location}"),
        )
    }
}

fn slots(
    input: ParseStream<'_>,
    slot: fn(ParseStream<'_>) -> syn::Result<Slot>,
) -> syn::Result<Vec<Slot>> {
    let list;
    parenthesized!(list in input);
    Ok(list.parse_terminated(slot, Token![,])?.into_iter().collect())
}

fn name_and_type(input: ParseStream<'_>) -> syn::Result<(Ident, Type)> {
    let name = Ident::parse_any(input)?;
    input.parse::<Token![:]>()?;
    Ok((name, input.parse()?))
}

fn param(input: ParseStream<'_>) -> syn::Result<Slot> {
    let (name, ty) = name_and_type(input)?;
    let (arity, item) = Arity::peel(&ty);
    let kind =
        if head(item) == "Tensor" { SlotKind::Input(arity) } else { SlotKind::Attr(spelling(&ty)) };
    Ok(Slot { name, kind, sparse: argument_of("Tensor", item).map(spelling) })
}

fn output(input: ParseStream<'_>) -> syn::Result<Slot> {
    let reuse = if input.peek2(Token![:]) {
        Reuse::None
    } else if input.parse::<Ident>()? == "view" {
        Reuse::View
    } else {
        Reuse::InPlace
    };
    let (name, ty) = name_and_type(input)?;
    let (arity, item) = Arity::peel(&ty);
    let sparse = argument_of("Tensor", item).map(spelling);
    Ok(Slot { name, kind: SlotKind::Output(arity, reuse), sparse })
}
