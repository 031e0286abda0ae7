//! Reading types as they are written. An alias is not seen through.

use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{GenericArgument, Lifetime, PathArguments, Type};

/// Whether a tensor argument is a list, and whether it may be absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Arity {
    pub(crate) optional: bool,
    pub(crate) list: bool,
}

impl Arity {
    /// Takes `Option<_>` and `Vec<_>` off a type.
    pub(crate) fn peel(ty: &Type) -> (Self, &Type) {
        let in_option = argument_of("Option", ty);
        let in_vec = argument_of("Vec", in_option.unwrap_or(ty));
        let item = in_vec.or(in_option).unwrap_or(ty);
        (Self { optional: in_option.is_some(), list: in_vec.is_some() }, item)
    }

    /// Puts them around `item`.
    pub(crate) fn wrap(self, item: &str) -> String {
        let list = if self.list { format!("Vec<{item}>") } else { item.to_owned() };
        if self.optional { format!("Option<{list}>") } else { list }
    }
}

/// Drops parentheses, and the invisible groups that `macro_rules!` leaves.
pub(crate) fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(parens) => ungrouped(&parens.elem),
        other => other,
    }
}

/// The `X` of `wrapper<X>`.
pub(crate) fn argument_of<'a>(wrapper: &str, ty: &'a Type) -> Option<&'a Type> {
    let Type::Path(path) = ungrouped(ty) else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == wrapper)?;
    type_arguments(&last.arguments).next()
}

fn type_arguments(arguments: &PathArguments) -> impl Iterator<Item = &Type> {
    let arguments =
        if let PathArguments::AngleBracketed(list) = arguments { Some(&list.args) } else { None };
    arguments.into_iter().flatten().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    })
}

/// The items of a tuple, or else the type itself.
pub(crate) fn tuple_items(ty: &Type) -> Vec<&Type> {
    match ungrouped(ty) {
        Type::Tuple(tuple) => tuple.elems.iter().collect(),
        single => vec![single],
    }
}

/// The type without module paths and lifetimes, such as `Option<In<T>>`.
pub(crate) fn spelling(ty: &Type) -> String {
    match ungrouped(ty) {
        Type::Path(path) if path.qself.is_none() => {
            let last = path.path.segments.last().expect("a path has a segment");
            match &type_arguments(&last.arguments).map(spelling).collect::<Vec<_>>()[..] {
                [] => last.ident.to_string(),
                arguments => format!("{}<{}>", last.ident, arguments.join(", ")),
            }
        }
        Type::Reference(it) if it.mutability.is_some() => format!("&mut {}", spelling(&it.elem)),
        Type::Reference(it) => format!("&{}", spelling(&it.elem)),
        Type::Slice(slice) => format!("[{}]", spelling(&slice.elem)),
        other => other.to_token_stream().to_string(),
    }
}

/// The spelling up to the type arguments: `In` for `In<T>`.
pub(crate) fn head(ty: &Type) -> String {
    let mut spelling = spelling(ty);
    spelling.truncate(spelling.find('<').unwrap_or(spelling.len()));
    spelling
}

/// The type with every lifetime left to inference, for use outside its function.
pub(crate) fn with_inferred_lifetimes(ty: &Type) -> Type {
    struct Erase;

    impl VisitMut for Erase {
        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            *lifetime = Lifetime::new("'_", lifetime.span());
        }
    }

    let mut ty = ty.clone();
    visit_mut::visit_type_mut(&mut Erase, &mut ty);
    ty
}
