//! A spec's expressions, inside a typed function. None of them can panic.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};

use super::{names, types};
use crate::model::{Attr, AttrType, BinaryOp, Element, Expr, ExprKind, InputId, Op, Type, UnaryOp};

/// An attribute with a default is a field of `With`; any other is a parameter.
pub(super) fn attr(attr: &Attr) -> TokenStream {
    let (field, parameter) = (names::setter(&attr.name), names::ident(&attr.name));
    if attr.default.is_some() { quote!(self.#field) } else { quote!(#parameter) }
}

pub(super) fn emit(op: &Op, expr: &Expr) -> TokenStream {
    let name = &op.name;
    let input = |id: InputId| names::ident(&op[id].name).into_token_stream();
    let call = |receiver: TokenStream, method: TokenStream| quote!(#receiver.#method);
    let signed = |size: TokenStream| quote!((#size as i64));
    let item = |argument: &str, items: TokenStream, index: &Expr| {
        let index = emit(op, index);
        quote!(Expression::item(#name, #argument, #items, #index)?)
    };
    match &expr.kind {
        ExprKind::Const(value) => types::constant(value, expr.ty.is_optional()),
        &ExprKind::Input(id) => input(id),
        &ExprKind::Attr(id) => attr(&op[id]),
        &ExprKind::InputLen(id) if op[id].ty.optional => {
            signed(call(input(id), quote!(unwrap_or_default().len())))
        }
        &ExprKind::InputLen(id) => signed(call(input(id), quote!(len()))),
        &ExprKind::AttrLen(id) => signed(call(attr(&op[id]), quote!(len()))),
        &ExprKind::Rank(id) => signed(call(input(id), quote!(rank()))),
        ExprKind::Dim(id, at) => signed(item(&op[*id].name, call(input(*id), quote!(dims())), at)),
        ExprKind::Item(id, at) => item(&op[*id].name, attr(&op[*id]), at),
        &ExprKind::DTypeOf(id) => call(input(id), quote!(dtype())),
        &ExprKind::PlaceOf(id) => call(input(id), quote!(place()?)),
        ExprKind::Unary(operator, operand) => unary(op, *operator, operand),
        ExprKind::Binary(operator, left, right) => binary(op, *operator, left, right),
        ExprKind::Ternary(condition, then, otherwise) => {
            let [condition, then, otherwise] =
                [condition, then, otherwise].map(|part| emit(op, part));
            quote!((if #condition { #then } else { #otherwise }))
        }
        ExprKind::Present(operand) => present(op, operand),
        ExprKind::Widen(operand) => widen(&emit(op, operand), expr.ty),
    }
}

/// The integer type of an operand, if it has one.
fn integer_type(operand: &Expr) -> Option<TokenStream> {
    match operand.ty {
        Type::Attr(ty @ AttrType::One(Element::I32 | Element::I64)) => Some(types::attr(ty)),
        _ => None,
    }
}

fn unary(op: &Op, operator: UnaryOp, operand: &Expr) -> TokenStream {
    let (name, value) = (&op.name, emit(op, operand));
    match (operator, integer_type(operand)) {
        (UnaryOp::Neg, Some(ty)) => quote!(Expression::checked(#name, <#ty>::checked_neg(#value))?),
        (UnaryOp::Neg, None) => quote!((-#value)),
        (UnaryOp::Not, _) => quote!((!#value)),
    }
}

fn binary(op: &Op, operator: BinaryOp, left: &Expr, right: &Expr) -> TokenStream {
    let (name, a, b) = (&op.name, emit(op, left), emit(op, right));
    let Some(ty) = integer_type(left).filter(|_| !operator.is_comparison()) else {
        let symbol: TokenStream = operator.symbol().parse().expect("an operator is a token");
        return quote!((#a #symbol #b));
    };
    let method = format_ident!("checked_{}", format!("{operator:?}").to_lowercase());
    let b = if matches!(operator, BinaryOp::Shl | BinaryOp::Shr) {
        quote!(<u32 as TryFrom<#ty>>::try_from(#b).unwrap_or(<u32>::MAX))
    } else {
        b
    };
    quote!(Expression::checked(#name, <#ty>::#method(#a, #b))?)
}

fn present(op: &Op, operand: &Expr) -> TokenStream {
    let value = emit(op, operand);
    match operand.ty {
        Type::Tensor(tensor) if tensor.list => quote!(Some(&Expression::references(#value)[..])),
        _ => quote!(Some(#value)),
    }
}

fn widen(value: &TokenStream, to: Type) -> TokenStream {
    match to {
        Type::Attr(AttrType::One(Element::Scalar)) => quote!(Scalar::from(#value)),
        Type::Attr(AttrType::List(element)) => {
            let element = types::attr(AttrType::One(element));
            quote!((&Expression::widened::<_, #element>(#value)[..]))
        }
        Type::Attr(number) => {
            let number = types::attr(number);
            quote!((#value as #number))
        }
        Type::Tensor(_) => unreachable!("only attributes widen"),
    }
}
