//! The stages of a row kernel, read from its source, so that `explain` needs no build.
//!
//! A reduction belongs to the first stage in which all that it takes is known. Its result is known from the next.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::iter::zip;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprCall, ExprPath, FnArg, Ident, ItemFn, Meta, Pat, PatIdent, Stmt};
use walkdir::WalkDir;

/// The functions of a crate that are marked `#[kernel]`, by name.
#[derive(Default)]
pub struct Kernels(HashMap<String, Function>);

struct Function {
    file: PathBuf,
    has_rows: bool,
    item: ItemFn,
}

/// Finds the kernels in one file.
struct Search<'a> {
    file: &'a Path,
    found: &'a mut Kernels,
}

/// Goes through a body in order, and follows its calls of other kernels and helpers.
struct Walk<'a> {
    kernels: &'a Kernels,
    /// The reductions of each stage, as they are written.
    stages: Vec<Vec<String>>,
    /// The variables in scope, the innermost last, with the stage from which each is known.
    variables: Vec<(&'a Ident, usize)>,
    /// The functions that have been entered and not left.
    callers: Vec<&'a Ident>,
    /// The stage from which all that the current expression has read so far is known.
    known: usize,
}

impl Kernels {
    /// Reads the Rust files under `folder`. One that does not parse is left to the compiler to report.
    pub fn under(folder: &Path) -> Self {
        let mut found = Self::default();
        let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
        for entry in entries.filter(|it| it.path().extension() == Some("rs".as_ref())) {
            if let Ok(text) = fs::read_to_string(entry.path())
                && let Ok(file) = syn::parse_file(&text)
            {
                Search { file: entry.path(), found: &mut found }.visit_file(&file);
            }
        }
        found
    }

    /// Describes each walk that the kernel `name` makes along a row, or gives `None` if it is no row kernel.
    pub fn stages(&self, name: &str) -> Option<String> {
        let kernel = self.0.get(name).filter(|it| it.has_rows)?;
        let mut walk = Walk {
            kernels: self,
            stages: Vec::new(),
            variables: Vec::new(),
            callers: Vec::new(),
            known: 0,
        };
        walk.call(&kernel.item, &[]);

        let mut text = format!("\nStages of `{name}`, in {}\n", kernel.file.display());
        let reductions = walk.stages.iter().map(|it| format!("reduces {}", it.join(", and ")));
        for (number, stage) in zip(1.., reductions.chain(["stores the results".into()])) {
            let _ = writeln!(text, "    {number}. {stage}");
        }
        Some(
            text + "    As a row kernel, it reads each input with the dtype and the strides that it has.\n",
        )
    }
}

impl Visit<'_> for Search<'_> {
    fn visit_item_fn(&mut self, item: &ItemFn) {
        let options = item.attrs.iter().filter_map(|it| match &it.meta {
            Meta::List(list) if list.path.segments.last()?.ident == "kernel" => Some(&list.tokens),
            _ => None,
        });
        let words: Vec<_> = options.cloned().flatten().map(|it| it.to_string()).collect();
        let has = |word: &str| words.iter().any(|it| it == word);
        if has("rows") || has("helper") {
            let function =
                Function { file: self.file.into(), has_rows: has("rows"), item: item.clone() };
            self.found.0.entry(item.sig.ident.to_string()).or_insert(function);
        }
    }
}

impl<'a> Walk<'a> {
    /// The stage from which the value of `expression` is known, or each of its values if it is a tuple.
    fn values(&mut self, expression: &'a Expr) -> Vec<usize> {
        match expression {
            Expr::Tuple(tuple) => tuple.elems.iter().map(|it| self.value(it)).collect(),
            Expr::Call(call) => self.values_of_call(call),
            _ => {
                let outer = self.known;
                visit::visit_expr(self, expression);
                vec![std::mem::replace(&mut self.known, outer)]
            }
        }
    }

    fn value(&mut self, expression: &'a Expr) -> usize {
        self.values(expression).into_iter().max().unwrap_or(0)
    }

    fn values_of_call(&mut self, call: &'a ExprCall) -> Vec<usize> {
        // What stands beside a call in an expression does not delay the reductions inside it.
        let outer = std::mem::take(&mut self.known);
        let arguments: Vec<_> = call.args.iter().map(|it| self.value(it)).collect();
        let stage = arguments.iter().copied().max().unwrap_or(0);
        let path: Vec<_> = match &*call.func {
            Expr::Path(it) => it.path.segments.iter().map(|it| it.ident.to_string()).collect(),
            _ => Vec::new(),
        };
        let kernels = self.kernels;
        let values = match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [.., "row", "sum" | "mean" | "max" | "min" | "at"] => {
                vec![self.reduce(stage, quoted(call))]
            }
            [.., "row", "logsumexp"] => {
                let next = self.reduce(stage, format!("the maximum for {}", quoted(call)));
                vec![self.reduce(next, format!("the sum for {}", quoted(call)))]
            }
            [.., name] if let Some(callee) = kernels.0.get(*name) => {
                self.call(&callee.item, &arguments)
            }
            _ => vec![stage],
        };
        self.known = outer;
        values
    }

    /// Adds a reduction to `stage`, and returns the stage from which its result is known.
    fn reduce(&mut self, stage: usize, mut text: String) -> usize {
        if let [_, .., callee] = &self.callers[..] {
            text += &format!(" in `{callee}`");
        }
        self.stages.resize(self.stages.len().max(stage + 1), Vec::new());
        self.stages[stage].push(text);
        stage + 1
    }

    fn call(&mut self, callee: &'a ItemFn, arguments: &[usize]) -> Vec<usize> {
        if self.callers.contains(&&callee.sig.ident) {
            return Vec::new();
        }
        let outer = std::mem::take(&mut self.variables);
        for (parameter, &stage) in zip(&callee.sig.inputs, arguments) {
            if let FnArg::Typed(parameter) = parameter {
                self.bind(&parameter.pat, &[stage]);
            }
        }
        self.callers.push(&callee.sig.ident);
        let values = self.values_of_block(&callee.block);
        self.callers.pop();
        self.variables = outer;
        values
    }

    fn values_of_block(&mut self, block: &'a Block) -> Vec<usize> {
        let (outer, mut values) = (self.variables.len(), Vec::new());
        for statement in &block.stmts {
            match statement {
                Stmt::Local(local) => {
                    let values = local.init.as_ref().map(|it| self.values(&it.expr));
                    self.bind(&local.pat, &values.unwrap_or_default());
                }
                Stmt::Expr(expression, _) => values = self.values(expression),
                _ => {}
            }
        }
        self.variables.truncate(outer);
        values
    }

    fn bind(&mut self, pattern: &'a Pat, values: &[usize]) {
        match pattern {
            Pat::Tuple(tuple) if tuple.elems.len() == values.len() => {
                zip(&tuple.elems, values).for_each(|(part, &stage)| self.bind(part, &[stage]));
            }
            Pat::Type(typed) => self.bind(&typed.pat, values),
            _ => {
                let stage = values.iter().copied().max().unwrap_or(0);
                let outer = std::mem::replace(&mut self.known, stage);
                self.visit_pat(pattern);
                self.known = outer;
            }
        }
    }
}

impl<'a> Visit<'a> for Walk<'a> {
    fn visit_expr(&mut self, expression: &'a Expr) {
        self.known = self.known.max(self.value(expression));
    }

    fn visit_block(&mut self, block: &'a Block) {
        self.known = self.values_of_block(block).into_iter().fold(self.known, usize::max);
    }

    fn visit_pat_ident(&mut self, pattern: &'a PatIdent) {
        self.variables.push((&pattern.ident, self.known));
    }

    fn visit_expr_path(&mut self, name: &'a ExprPath) {
        let variable = self.variables.iter().rev().find(|it| name.path.is_ident(it.0));
        self.known = self.known.max(variable.map_or(0, |it| it.1));
    }
}

/// The call as rustfmt would write it, on one line, between backticks.
fn quoted(call: &ExprCall) -> String {
    let text = prettyplease::unparse(&syn::parse_quote!(fn f() { #call }));
    let words: Vec<_> = text.split_whitespace().collect();
    let line = words[3..words.len() - 1].join(" ");
    format!("`{}`", line.replace("( ", "(").replace(", )", ")"))
}
