//! Rewrites the body of an element-wise or row kernel so that it holds for any `T`.
//!
//! `T` may be a number that has no value yet, such as an expression being printed. So literals,
//! comparisons and `if` become trait calls, and whatever depends on running in order is refused.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    BinOp, Expr, ExprBinary, ExprBlock, ExprCall, ExprCast, ExprIf, ExprLit, FnArg, Ident, ItemFn,
    Lit, LitFloat, Pat, PatIdent, PatType, PathArguments, Stmt, UnOp, parse_quote,
};

use super::flow::{is_row_function, reduces};
use super::options::Form;
use crate::types::{head, spelling};

/// `integer` is the first of the kernel's dtypes that holds no fractions, if there is one.
pub(super) fn rewrite(
    function: &mut ItemFn,
    element: &Ident,
    form: Form,
    integer: Option<&str>,
) -> syn::Result<()> {
    let plain = function.sig.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(PatType { pat, ty, .. }) if matches!(&*spelling(ty), "i32" | "i64") => {
            if let Pat::Ident(name) = &**pat {
                Some(name.ident.clone())
            } else {
                None
            }
        }
        _ => None,
    });
    let (plain, errors) = (plain.collect(), Vec::new());
    let mut rewriter = Rewriter { element, form, integer, plain, is_in_branch: false, errors };
    rewriter.visit_signature_mut(&mut function.sig);
    rewriter.visit_block_mut(&mut function.block);

    function.attrs.push(parse_quote!(#[allow(unused_parens, unused_braces)]));
    super::inline(function);
    let mut errors = rewriter.errors.into_iter();
    let Some(mut error) = errors.next() else { return Ok(()) };
    error.extend(errors);
    // What is left of the body would only give errors that follow from these.
    function.attrs.push(parse_quote!(#[allow(unused)]));
    function.block = parse_quote!({ ::core::unreachable!() });
    Err(error)
}

struct Rewriter<'a> {
    element: &'a Ident,
    form: Form,
    integer: Option<&'a str>,
    /// The parameters that are plain integers.
    plain: Vec<Ident>,
    /// Whether the current expression is in a branch of an `if` that may depend on the elements.
    is_in_branch: bool,
    errors: Vec<syn::Error>,
}

impl Rewriter<'_> {
    fn refuse(&mut self, tokens: impl ToTokens, what: &str) {
        let noun = self.form.noun();
        let help = format!(
            "the body of {noun} has `let`, expressions, calls and `if`/`else`; for more, write a general kernel"
        );
        let message = format!("{what} is not supported in {noun}\nhelp: {help}");
        self.errors.push(syn::Error::new_spanned(tokens, message));
    }

    /// Checks a call of a function of `row`, and gives it the element type where no argument shows that.
    fn row_call(&mut self, call: &mut ExprCall) {
        let fault = match self.form {
            Form::Rows if self.is_in_branch && reduces(call) => {
                "a reduction cannot stand inside an `if`, since every element of the row takes part in it\n\
                 help: compute it before the `if`; to leave elements out, write `row::sum(if .. { x } else { 0.0 })`"
            }
            Form::Rows => {
                if let Some(position) = call.args.get_mut(1).filter(|it| self.is_plain(it)) {
                    *position = parse_quote!(::core::convert::Into::into(#position));
                }
                if let (Expr::Path(function), true) = (&mut *call.func, call.args.is_empty())
                    && let Some(last) =
                        function.path.segments.last_mut().filter(|it| it.arguments.is_none())
                {
                    let element = self.element;
                    last.arguments = PathArguments::AngleBracketed(parse_quote!(::<#element>));
                }
                return;
            }
            _ => {
                "an element-wise kernel has no rows\nhelp: mark it `rows`, and give the op `shapes`"
            }
        };
        self.errors.push(syn::Error::new_spanned(call, fault));
    }

    /// Whether `expr` is surely a plain integer: a literal, or such a parameter.
    fn is_plain(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Lit(ExprLit { lit: Lit::Int(_), .. }) => true,
            Expr::Unary(unary) => self.is_plain(&unary.expr),
            Expr::Path(path) => self.plain.iter().any(|name| path.path.is_ident(name)),
            Expr::Block(block) => {
                matches!(&block.block.stmts[..], [Stmt::Expr(only, None)] if self.is_plain(only))
            }
            _ => false,
        }
    }

    /// Two values that must have one type. If only one is a plain integer, it is converted, so the other may be an
    /// `Integer<T>`.
    fn alike(&self, pair: [&Expr; 2]) -> [TokenStream; 2] {
        let differ = self.is_plain(pair[0]) != self.is_plain(pair[1]);
        pair.map(|expr| match differ && self.is_plain(expr) {
            true => quote_spanned!(expr.span()=> ::core::convert::Into::into(#expr)),
            false => expr.to_token_stream(),
        })
    }

    fn cast(&self, ExprCast { expr, as_token, ty, .. }: &ExprCast) -> Option<TokenStream> {
        let (element, span) = (self.element, as_token.span);
        if *element == spelling(ty) {
            let integer = quote_spanned!(span=> ::core::convert::Into::into(#expr));
            return Some(
                quote_spanned!(span=> <#element as ::opwright::math::Number>::from_integer(#integer)),
            );
        }
        (head(ty) == "Integer").then(
            || quote_spanned!(span=> <#element as ::opwright::math::Number>::to_integer(#expr)),
        )
    }

    fn choice(
        &self,
        ExprIf { if_token, cond, then_branch, else_branch, .. }: &ExprIf,
    ) -> Option<TokenStream> {
        let then =
            Expr::Block(ExprBlock { attrs: Vec::new(), label: None, block: then_branch.clone() });
        let [then, otherwise] = self.alike([&then, &else_branch.as_ref()?.1]);
        let span = Span::call_site().located_at(if_token.span);
        Some(quote_spanned! {span=>
            ::opwright::math::Chosen::choose(#cond, #[inline(always)] || #then, #[inline(always)] || #otherwise)
        })
    }

    fn literal(&mut self, literal: &Lit) -> Option<TokenStream> {
        let digits = match literal {
            Lit::Float(float) => float.base10_digits(),
            Lit::Int(int) if int.suffix().starts_with('f') => int.base10_digits(),
            _ => return None,
        };
        let is_fraction = digits.parse::<f64>().is_ok_and(|value| value.fract() != 0.0);
        if let Some(dtype) = self.integer.filter(|_| is_fraction) {
            let message = format!(
                "`{dtype}` cannot hold {digits}\nhelp: give the integer dtypes a kernel of their own, with `implements`"
            );
            self.errors.push(syn::Error::new(literal.span(), message));
        }
        let (element, span) = (self.element, literal.span());
        let value = LitFloat::new(&format!("{digits}f64"), span);
        Some(quote_spanned!(span=> <#element as ::opwright::math::Number>::constant(#value)))
    }

    fn binary(&self, ExprBinary { left, op, right, .. }: &ExprBinary) -> Option<TokenStream> {
        let (element, span) = (self.element, op.span());
        let function = match op {
            BinOp::Lt(_) => quote_spanned!(span=> ::opwright::math::Order::less),
            BinOp::Le(_) => quote_spanned!(span=> ::opwright::math::Order::less_equal),
            BinOp::Gt(_) => quote_spanned!(span=> ::opwright::math::Order::greater),
            BinOp::Ge(_) => quote_spanned!(span=> ::opwright::math::Order::greater_equal),
            BinOp::Eq(_) => quote_spanned!(span=> ::opwright::math::Equality::equals),
            BinOp::Ne(_) => quote_spanned!(span=> ::opwright::math::Equality::differs),
            BinOp::And(_) => quote_spanned!(span=> ::opwright::math::both::<#element, _>),
            BinOp::Or(_) => quote_spanned!(span=> ::opwright::math::either::<#element, _>),
            _ => return None,
        };
        let lazily =
            matches!(op, BinOp::And(_) | BinOp::Or(_)).then(|| quote::quote!(#[inline(always)] ||));
        let [left, right] = self.alike([left, right]);
        Some(quote_spanned!(span=> #function(#left, #lazily #right)))
    }
}

/// Whether a pattern only asks if an optional input is there, which is known before any element is.
fn is_about_option(pattern: &Pat) -> bool {
    match pattern {
        Pat::TupleStruct(it) => it.path.is_ident("Some"),
        Pat::Ident(it) => it.ident == "None",
        _ => false,
    }
}

/// What to call `expr` in an error, if it is refused.
fn refusal(expr: &Expr) -> Option<&'static str> {
    Some(match expr {
        Expr::Binary(binary) if is_assignment(&binary.op) => "assignment",
        Expr::If(choice) if choice.else_branch.is_none() => "`if` without `else`",
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => "a reference",
        Expr::Binary(_) | Expr::Unary(_) | Expr::Cast(_) | Expr::If(_) => return None,
        Expr::Call(_) | Expr::MethodCall(_) | Expr::Field(_) | Expr::Tuple(_) => return None,
        Expr::Block(_) | Expr::Group(_) | Expr::Paren(_) => return None,
        Expr::Lit(_) | Expr::Path(_) | Expr::Array(_) => return None,
        Expr::Index(it) if matches!(*it.index, Expr::Lit(_)) => return None,
        Expr::Let(it) if is_about_option(&it.pat) => return None,
        Expr::Match(it) if it.arms.iter().all(|arm| is_about_option(&arm.pat)) => return None,
        Expr::Assign(_) => "assignment",
        Expr::Return(_) => "`return`",
        Expr::ForLoop(_) | Expr::While(_) | Expr::Loop(_) => "a loop",
        Expr::Match(_) | Expr::Let(_) => "pattern matching",
        Expr::Closure(_) => "a closure",
        Expr::Macro(_) => "a macro",
        Expr::Reference(_) => "a reference",
        Expr::Repeat(_) | Expr::Index(_) => "this use of an array",
        _ => "this expression",
    })
}

fn is_assignment(op: &BinOp) -> bool {
    let symbol = op.to_token_stream().to_string();
    matches!(&*symbol, "+=" | "-=" | "*=" | "/=" | "%=" | "^=" | "&=" | "|=" | "<<=" | ">>=")
}

/// The argument of `T::constant(...)` is ordinary Rust.
fn is_constant(expr: &Expr) -> bool {
    let Expr::Call(call) = expr else { return false };
    matches!(&*call.func, Expr::Path(path) if path.path.segments.len() > 1
        && path.path.segments.last().is_some_and(|last| last.ident == "constant"))
}

impl VisitMut for Rewriter<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Some(what) = refusal(expr) {
            return self.refuse(expr, what);
        }
        if is_constant(expr) {
            return;
        }
        match expr {
            Expr::If(choice) if matches!(*choice.cond, Expr::Let(_)) => {
                return visit_mut::visit_expr_if_mut(self, choice);
            }
            Expr::If(ExprIf { cond, then_branch, else_branch: Some((_, otherwise)), .. }) => {
                self.visit_expr_mut(cond);
                let outer = std::mem::replace(&mut self.is_in_branch, true);
                self.visit_block_mut(then_branch);
                self.visit_expr_mut(otherwise);
                self.is_in_branch = outer;
            }
            _ => {
                if let Expr::Call(call) = expr
                    && is_row_function(call)
                {
                    self.row_call(call);
                }
                visit_mut::visit_expr_mut(self, expr);
            }
        }
        let replacement = match &*expr {
            Expr::Lit(ExprLit { lit, .. }) => self.literal(lit),
            Expr::Binary(binary) => self.binary(binary),
            Expr::If(expr) => self.choice(expr),
            Expr::Cast(cast) => self.cast(cast),
            _ => None,
        };
        // Each replacement is a call, so it needs no parentheses wherever it stands.
        if let Some(call) = replacement {
            *expr = Expr::Verbatim(call);
        }
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Local(local) if local.init.as_ref().is_none_or(|init| init.diverge.is_some()) => {
                self.refuse(local, "`let` without a plain value");
            }
            Stmt::Expr(expr, Some(_)) if refusal(expr).is_none() => {
                self.refuse(expr, "a value that is thrown away")
            }
            Stmt::Macro(invocation) => self.refuse(invocation, "a macro"),
            // A constant or a `use` is ordinary Rust.
            Stmt::Item(_) => {}
            Stmt::Local(_) | Stmt::Expr(..) => visit_mut::visit_stmt_mut(self, statement),
        }
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        if let Some(token) = pattern.mutability.take() {
            self.refuse(token, "`mut`");
        }
    }

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
