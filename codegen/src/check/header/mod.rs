//! What an op declares: its inputs, attributes and outputs, and the names for them.

mod lookup;

use std::borrow::Cow;
use std::collections::HashMap;

pub(super) use lookup::{Symbol, Want};

use super::expr::Evaluator;
use super::{flags, types};
use crate::constant::Constant;
use crate::diagnostics::{Checked, Problem, Reported, Reporter, all, peek};
use crate::limits::{MAX_ARGS, MAX_OUTPUTS};
use crate::model::{
    Attr, AttrId, Input, InputFlag, InputId, OpId, Output, OutputId, TensorType, Type, Value,
    rust_name,
};
use crate::source::Span;
use crate::syntax::{self, Arg, Entry, Name};

pub(super) struct Header<'a> {
    pub id: OpId,
    pub entry: &'a Entry<'a>,
    pub report: Reporter<'a>,
    pub inputs: Vec<Input>,
    pub attrs: Vec<Attr>,
    /// Without their lengths.
    pub outputs: Vec<Output>,
    /// The lists above are right and whole. If not, the op's own keys can still
    /// be checked name by name, but nothing can be compared with the lists.
    pub sound: Checked<()>,
    /// By name in Rust. A faulty declaration keeps its name, so that uses of it stay silent.
    symbols: HashMap<Cow<'a, str>, (Name<'a>, Checked<Symbol>)>,
    /// `args` or `output` could not be read, so any name might be declared.
    all_read: Checked<()>,
}

impl<'a> Header<'a> {
    pub fn declare(id: OpId, entry: &'a Entry<'a>) -> Self {
        let mut header = Self {
            id,
            entry,
            report: entry.report,
            inputs: Vec::new(),
            attrs: Vec::new(),
            outputs: Vec::new(),
            sound: Ok(()),
            symbols: HashMap::new(),
            all_read: Ok(()),
        };
        let args = header.within(&entry.args, MAX_ARGS, "arguments", |arg| arg.name);
        let outputs = header.within(&entry.outputs, MAX_OUTPUTS, "outputs", |output| output.name);
        header.all_read = args.and(outputs).map(drop);
        let args = args.and_then(|args| all(args.iter().map(|arg| header.declare_arg(arg))));
        let outputs = outputs.and_then(|it| all(it.iter().map(|it| header.declare_output(it))));
        header.sound = args.and(outputs).map(drop);
        header.sound = flags::apply(&mut header).and(header.sound);
        header
    }

    fn within<T>(
        &self,
        items: &'a Checked<Vec<T>>,
        limit: usize,
        noun: &str,
        name: impl Fn(&T) -> Name<'a>,
    ) -> Checked<&'a [T]> {
        let items = peek(items)?;
        match items.get(limit) {
            Some(extra) => {
                self.refuse(name(extra).span, format!("an op may have at most {limit} {noun}"))
            }
            None => Ok(items),
        }
    }

    fn declare_arg(&mut self, arg: &'a Arg<'a>) -> Checked<()> {
        let symbol = types::resolve(&arg.ty, self.report).and_then(|ty| match ty {
            Type::Tensor(ty) => self.add_input(arg, ty),
            Type::Attr(ty) => {
                let default = arg.default.as_ref().map(|it| self.default(arg, it, Type::Attr(ty)));
                let default = default.transpose()?;
                self.attrs.push(Attr {
                    name: arg.name.text.into(),
                    ty: ty.with_unsettable(default == Some(Value::Unset)),
                    spelling: types::spelling(&arg.ty),
                    default,
                });
                Ok(Symbol::Attr(AttrId(self.attrs.len() - 1)))
            }
        });
        self.bind(arg.name, symbol)
    }

    fn add_input(&mut self, arg: &Arg, ty: TensorType) -> Checked<Symbol> {
        let name = arg.name;
        if let Some(default) = &arg.default {
            let problem =
                Problem::new(default.span, format!("tensor `{name}` cannot have a default"));
            return Err(self.report.problem(problem.help("name it under `optional` instead")));
        }
        if let Some(attr) = self.attrs.first() {
            let message = format!("tensor `{name}` must come before attribute `{}`", attr.name);
            return self.refuse(name.span, message);
        }
        let name = name.text.into();
        self.inputs.push(Input { name, ty, flag: InputFlag::None, no_need_buffer: false });
        Ok(Symbol::Input(InputId(self.inputs.len() - 1)))
    }

    fn default(&self, arg: &Arg, default: &syntax::Expr, ty: Type) -> Checked<Value> {
        let mut constant = Evaluator::of_constants(self.report).constant(default)?;
        // Paddle writes some scalars as strings: `Scalar rtol = "1e-5"`.
        if let ("Scalar", Constant::Str(text)) = (arg.ty.base.text, &constant) {
            constant = Constant::parse_number(text).unwrap_or(constant);
        }
        constant.to_value(ty.with_optional(true)).map_err(|mismatch| {
            let subject = format!("the default of `{}`", arg.name);
            self.report.error(default.span, mismatch.describe(&subject, &types::spelling(&arg.ty)))
        })
    }

    fn declare_output(&mut self, output: &syntax::Output<'a>) -> Checked<()> {
        self.outputs.push(Output {
            name: output.name.text.into(),
            ty: TensorType { list: output.list, optional: false },
            intermediate: false,
            length: None,
            inplace_of: None,
            view_of: None,
        });
        self.bind(output.name, Ok(Symbol::Output(OutputId(self.outputs.len() - 1))))
    }

    fn bind(&mut self, name: Name<'a>, mut symbol: Checked<Symbol>) -> Checked<()> {
        if matches!(name.text, "true" | "false") {
            symbol = Err(self.report.error(name.span, format!("`{name}` is a value, not a name")));
        } else if let Some((first, _)) = self.symbols.get(&rust_name(name.text)) {
            let message = match first.text == name.text {
                true => format!("`{name}` is declared twice"),
                false => format!("`{name}` and `{first}` are one name in Rust"),
            };
            let problem = Problem::new(name.span, message).related(first.span, "the other is here");
            symbol = Err(self.report.problem(problem));
        }
        self.symbols.insert(rust_name(name.text), (name, symbol));
        symbol.map(drop)
    }

    /// The op's name, for messages.
    pub fn name(&self) -> &'a str {
        self.entry.name.map_or("", |name| name.text)
    }

    /// Reports an error in this op, and fails.
    pub fn refuse<T>(&self, span: Span, message: impl Into<String>) -> Checked<T> {
        Err(self.report.error(span, message))
    }

    /// Reports a fault of the entry as a whole, unless an unknown key may explain it.
    pub fn lacks(&self, message: &str) -> Reported {
        match self.entry.stray.and(self.entry.name) {
            Ok(name) => self.report.error(name.span, message),
            Err(reported) => reported,
        }
    }

    pub fn has_in_place(&self) -> bool {
        self.entry.inplace.as_ref().is_ok_and(|pairs| !pairs.is_empty())
    }

    pub fn visible_outputs(&self) -> impl Iterator<Item = &Output> {
        self.outputs.iter().filter(|output| !output.intermediate)
    }

    /// Each input, then each attribute.
    pub fn arguments(&self) -> impl Iterator<Item = Symbol> + use<> {
        let inputs = (0..self.inputs.len()).map(|index| Symbol::Input(InputId(index)));
        inputs.chain((0..self.attrs.len()).map(|index| Symbol::Attr(AttrId(index))))
    }

    pub fn name_of(&self, symbol: Symbol) -> &str {
        match symbol {
            Symbol::Input(id) => &self.inputs[id.0].name,
            Symbol::Attr(id) => &self.attrs[id.0].name,
            Symbol::Output(id) => &self.outputs[id.0].name,
        }
    }

    pub fn type_of(&self, symbol: Symbol) -> Type {
        match symbol {
            Symbol::Input(id) => Type::Tensor(self.inputs[id.0].ty),
            Symbol::Attr(id) => Type::Attr(self.attrs[id.0].ty),
            Symbol::Output(id) => Type::Tensor(self.outputs[id.0].ty),
        }
    }

    /// What an argument is when a call leaves it out, if a call may.
    pub fn default_of(&self, symbol: Symbol) -> Option<Value> {
        match symbol {
            Symbol::Attr(id) => self.attrs[id.0].default.clone(),
            _ => self.type_of(symbol).is_optional().then_some(Value::Unset),
        }
    }
}
