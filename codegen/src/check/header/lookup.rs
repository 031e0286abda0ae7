//! Resolves a name among an op's arguments and outputs.

use super::Header;
use crate::diagnostics::{Checked, Problem};
use crate::model::{AttrId, InputId, OutputId, rust_name};
use crate::syntax::Name;

#[derive(Clone, Copy)]
pub(crate) enum Symbol {
    Input(InputId),
    Attr(AttrId),
    Output(OutputId),
}

/// What a key expects a name to be.
#[derive(Clone, Copy)]
pub(crate) enum Want {
    Input,
    Output,
    Argument,
    Tensor,
    Any,
}

impl Want {
    fn admits(self, symbol: Symbol) -> bool {
        match symbol {
            Symbol::Input(_) => !matches!(self, Self::Output),
            Symbol::Attr(_) => matches!(self, Self::Argument | Self::Any),
            Symbol::Output(_) => matches!(self, Self::Output | Self::Tensor | Self::Any),
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Input => "an input",
            Self::Output => "an output",
            Self::Argument => "an argument",
            Self::Tensor => "an input or an output",
            Self::Any => "an argument or an output",
        }
    }
}

impl Header<'_> {
    /// What a name stands for, or `None` if it is surely not declared.
    pub fn find(&self, name: &str) -> Checked<Option<Symbol>> {
        match self.symbols.get(&*rust_name(name)).filter(|(declared, _)| declared.text == name) {
            Some(&(_, symbol)) => symbol.map(Some),
            None => self.all_read.map(|()| None),
        }
    }

    pub fn resolve(&self, name: Name, want: Want) -> Checked<Symbol> {
        let found = match self.find(name.text)? {
            Some(symbol) if want.admits(symbol) => return Ok(symbol),
            Some(Symbol::Input(_)) => "an input",
            Some(Symbol::Attr(_)) => "an attribute",
            Some(Symbol::Output(_)) => "an output",
            None => return Err(self.report.problem(self.undeclared(name, want))),
        };
        self.refuse(name.span, format!("`{name}` is {found}, not {}", want.noun()))
    }

    pub fn undeclared(&self, name: Name, want: Want) -> Problem {
        let outputs = (0..self.outputs.len()).map(|index| Symbol::Output(OutputId(index)));
        let admitted = self.arguments().chain(outputs).filter(|&symbol| want.admits(symbol));
        Problem::new(name.span, format!("`{name}` is not {}", want.noun()))
            .choices(name.text, admitted.map(|symbol| self.name_of(symbol)))
    }

    pub fn input(&self, name: Name) -> Checked<InputId> {
        match self.resolve(name, Want::Input)? {
            Symbol::Input(id) => Ok(id),
            _ => unreachable!("`Want::Input` admits only inputs"),
        }
    }

    pub fn output(&self, name: Name) -> Checked<OutputId> {
        match self.resolve(name, Want::Output)? {
            Symbol::Output(id) => Ok(id),
            _ => unreachable!("`Want::Output` admits only outputs"),
        }
    }
}
