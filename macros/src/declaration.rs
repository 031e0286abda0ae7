//! What a spec says about one kernel name, shape rule or function.
//!
//! The generator writes it as one line:
//!
//! ```text
//! [any_names] [derive] (x: Tensor, bias: Option<Tensor>, axis: i32) -> ([view|inplace] out: Tensor) @ ops.yaml:7:11
//! ```
//!
//! A tensor that is not dense has its kind, as in `Tensor<sparse_coo>`. For the kernel of an op with `shapes`, a list
//! before the `@` has the role of each parameter and output, as in `[element 2, column 1, axes 1, plain 1, row 1]`. If
//! the shapes do not suit a row kernel, a string there says why.

use proc_macro2::Span;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Ident, LitInt, LitStr, Token, Type, bracketed, parenthesized};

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
    /// The port of each parameter and then of each output, or why there can be no row kernel.
    pub(crate) ports: Result<Vec<Port>, String>,
}

/// How a parameter or an output meets the rows of a row kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Port {
    /// A tensor with a value for each element, whose last axis has this many parts.
    Element(usize),
    Column(usize),
    Row,
    /// An attribute that says along which axes the rows run. The kernel does not take it.
    Axes,
    /// Any other attribute.
    Plain,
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
        let no_location = || syn::Error::new(Span::call_site(), "no location");
        let (signature, location) = line.split_once(" @ ").ok_or_else(no_location)?;
        let parser = |input: ParseStream<'_>| {
            let flags: Vec<Ident> = std::iter::from_fn(|| input.parse().ok().flatten()).collect();
            let has = |flag: &str| flags.iter().any(|it| it == flag);
            let params = slots(input, false)?;
            input.parse::<Token![->]>()?;
            Ok(Self {
                role,
                name,
                location: location.to_owned(),
                has_fixed_names: !has("any_names"),
                derives: has("derive"),
                params,
                outputs: slots(input, true)?,
                ports: ports(input)?,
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
        let note = format!("note: {noun} `{name}` is declared at {location}");
        syn::Error::new_spanned(tokens, format!("{message}\n{note}"))
    }
}

fn ports(input: ParseStream<'_>) -> syn::Result<Result<Vec<Port>, String>> {
    if input.is_empty() {
        return Ok(Err("the op has no `shapes`".into()));
    }
    if let Some(reason) = input.parse::<Option<LitStr>>()? {
        return Ok(Err(reason.value()));
    }
    let port = |input: ParseStream<'_>| {
        let (role, parts) = (input.parse::<Ident>()?, input.parse::<LitInt>()?.base10_parse()?);
        Ok(match role.to_string().as_str() {
            "element" => Port::Element(parts),
            "column" => Port::Column(parts),
            "row" => Port::Row,
            "axes" => Port::Axes,
            _ => Port::Plain,
        })
    };
    let list;
    bracketed!(list in input);
    Ok(Ok(list.parse_terminated(port, Token![,])?.into_iter().collect()))
}

fn slots(input: ParseStream<'_>, are_outputs: bool) -> syn::Result<Vec<Slot>> {
    let list;
    parenthesized!(list in input);
    let mut slots = Vec::new();
    while !list.is_empty() {
        let reuse = match (!list.peek2(Token![:])).then(|| list.parse::<Ident>()).transpose()? {
            None => Reuse::None,
            Some(word) if word == "view" => Reuse::View,
            Some(_) => Reuse::InPlace,
        };
        let name = Ident::parse_any(&list)?;
        let (_, ty, _): (Token![:], Type, Option<Token![,]>) =
            (list.parse()?, list.parse()?, list.parse()?);
        let (arity, item) = Arity::peel(&ty);
        let kind = match head(item).as_str() {
            _ if are_outputs => SlotKind::Output(arity, reuse),
            "Tensor" => SlotKind::Input(arity),
            _ => SlotKind::Attr(spelling(&ty)),
        };
        slots.push(Slot { name, kind, sparse: argument_of("Tensor", item).map(spelling) });
    }
    Ok(slots)
}
