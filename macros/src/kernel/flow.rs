//! Follows values through the body of a row kernel, to find what each output takes from its own element.
//!
//! A helper function may reduce its arguments, so its result counts as depending on nothing. The runtime finds what
//! that misses, when it traces the kernel.

use std::collections::{BTreeSet, HashMap};

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Block, Expr, ExprCall, FnArg, Ident, ItemFn, LitInt, Pat, Stmt, Token, bracketed};

/// The parameters, by position, on which a value depends without a reduction between them.
#[derive(Clone, Default)]
pub(super) struct Flow(BTreeSet<usize>);

impl Flow {
    /// Stands for `row::index()` among the parameters.
    pub(super) const INDEX: usize = u16::MAX as usize;

    pub(super) fn sources(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }
}

impl FromIterator<Self> for Flow {
    fn from_iter<I: IntoIterator<Item = Self>>(flows: I) -> Self {
        Self(flows.into_iter().flat_map(|flow| flow.0).collect())
    }
}

impl ToTokens for Flow {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let sources = self.sources();
        tokens.extend(quote!([#(#sources),*]));
    }
}

/// Reads a list of flows, as they are printed.
pub(super) fn parse(input: ParseStream<'_>) -> syn::Result<Vec<Flow>> {
    let flow = |input: ParseStream<'_>| {
        let list;
        bracketed!(list in input);
        let sources = list.parse_terminated(LitInt::parse, Token![,])?;
        sources.iter().map(LitInt::base10_parse).collect::<syn::Result<_>>().map(Flow)
    };
    let list;
    bracketed!(list in input);
    Ok(list.parse_terminated(flow, Token![,])?.into_iter().collect())
}

/// The name of the function of `row` that `call` calls, if it is one.
fn row_function(call: &ExprCall) -> Option<&Ident> {
    let Expr::Path(function) = &*call.func else { return None };
    let mut segments = function.path.segments.iter().rev();
    let (name, module) = (segments.next()?, segments.next()?);
    (module.ident == "row").then_some(&name.ident)
}

pub(super) fn is_row_function(call: &ExprCall) -> bool {
    row_function(call).is_some()
}

pub(super) fn reduces(call: &ExprCall) -> bool {
    row_function(call).is_some_and(|name| name != "index" && name != "len")
}

/// The flow of each item of the function's result, or one flow if that is not written as a tuple.
pub(super) fn of_outputs(function: &ItemFn) -> Vec<Flow> {
    let mut scope = Scope::default();
    for (position, input) in function.sig.inputs.iter().enumerate() {
        if let FnArg::Typed(parameter) = input {
            scope.bind(&parameter.pat, vec![Flow([position].into())]);
        }
    }
    scope.block(&function.block)
}

/// The flows of the variables. That of a tuple has one for each item.
#[derive(Clone, Default)]
struct Scope(HashMap<Ident, Vec<Flow>>);

impl Scope {
    fn bind(&mut self, pattern: &Pat, value: Vec<Flow>) {
        let mut bind_all = |patterns: &mut dyn Iterator<Item = &Pat>| {
            let whole: Flow = value.iter().cloned().collect();
            patterns.for_each(|pattern| self.bind(pattern, vec![whole.clone()]));
        };
        match pattern {
            Pat::Ident(name) => drop(self.0.insert(name.ident.clone(), value)),
            Pat::Type(typed) => self.bind(&typed.pat, value),
            Pat::Tuple(tuple) if tuple.elems.len() == value.len() => {
                tuple.elems.iter().zip(value).for_each(|(item, flow)| self.bind(item, vec![flow]));
            }
            Pat::Tuple(tuple) => bind_all(&mut tuple.elems.iter()),
            Pat::Slice(slice) => bind_all(&mut slice.elems.iter()),
            Pat::TupleStruct(some) => bind_all(&mut some.elems.iter()),
            _ => {}
        }
    }

    fn block(&self, block: &Block) -> Vec<Flow> {
        let (mut scope, mut result) = (self.clone(), Vec::new());
        for statement in &block.stmts {
            match statement {
                Stmt::Local(local) if let Some(init) = &local.init => {
                    scope.bind(&local.pat, scope.items(&init.expr));
                }
                Stmt::Expr(expr, None) => result = scope.items(expr),
                _ => {}
            }
        }
        result
    }

    fn whole<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Flow {
        exprs.into_iter().flat_map(|expr| self.items(expr)).collect()
    }

    fn items(&self, expr: &Expr) -> Vec<Flow> {
        let flow = match expr {
            Expr::Tuple(tuple) => return tuple.elems.iter().map(|it| self.whole([it])).collect(),
            Expr::Block(it) => return self.block(&it.block),
            Expr::Paren(it) => return self.items(&it.expr),
            Expr::Group(it) => return self.items(&it.expr),
            Expr::Path(it) => {
                let known = it.path.get_ident().and_then(|name| self.0.get(name));
                return known.cloned().unwrap_or_else(|| vec![Flow::default()]);
            }
            Expr::If(choice) => {
                let mut scope = self.clone();
                if let Expr::Let(it) = &*choice.cond {
                    scope.bind(&it.pat, self.items(&it.expr));
                }
                let mut then = scope.block(&choice.then_branch);
                let otherwise = choice.else_branch.iter().flat_map(|(_, it)| self.items(it));
                then.iter_mut().zip(otherwise).for_each(|(flow, other)| flow.0.extend(other.0));
                let condition = self.whole([&*choice.cond]);
                then.iter_mut().for_each(|flow| flow.0.extend(&condition.0));
                return then;
            }
            Expr::Call(call) if row_function(call).is_some_and(|name| name == "index") => {
                Flow([Flow::INDEX].into())
            }
            Expr::Binary(it) => self.whole([&*it.left, &it.right]),
            Expr::Unary(it) => self.whole([&*it.expr]),
            Expr::Cast(it) => self.whole([&*it.expr]),
            Expr::Index(it) => self.whole([&*it.expr]),
            Expr::Array(it) => self.whole(&it.elems),
            Expr::MethodCall(it) => self.whole(it.args.iter().chain([&*it.receiver])),
            _ => Flow::default(),
        };
        vec![flow]
    }
}
