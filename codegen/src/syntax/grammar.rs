//! The grammar of each key's value, apart from expressions.

use super::lexer::Token;
use super::parser::{Parser, Rule};
use super::{Alias, Arg, Call, Expr, Forward, KernelEntry, Name, Output, TypeName};
use crate::diagnostics::Checked;
use crate::model::{Kind, Kinds};

impl<'a> Parser<'a> {
    pub fn args(&mut self) -> Checked<Vec<Arg<'a>>> {
        self.expect("(")?;
        self.list(Self::arg, ")")
    }

    fn arg(&mut self) -> Checked<Arg<'a>> {
        let ty = TypeName {
            base: self.path()?,
            inner: self.enclosed("(", Self::path, ")")?,
            list: self.list_marker()?,
        };
        let name = self.name()?;
        let default = self.eat("=")?.then(|| self.expr()).transpose()?;
        Ok(Arg { ty, name, default })
    }

    fn list_marker(&mut self) -> Checked<bool> {
        Ok(self.enclosed("[", |_: &mut Self| Ok(()), "]")?.is_some())
    }

    pub fn output(&mut self) -> Checked<Output<'a>> {
        let unnamed = Name { text: "out", span: self.span() };
        self.keyword("output type", &[("Tensor", ())])?;
        Ok(Output {
            list: self.list_marker()?,
            name: self.enclosed("(", Self::output_name, ")")?.unwrap_or(unnamed),
            length: self.enclosed("{", Self::expr, "}")?,
        })
    }

    fn output_name(&mut self) -> Checked<Name<'a>> {
        let name = self.name()?;
        if self.eat("@")? {
            self.keyword("kind of output", &[("StringTensor", ())])?;
        }
        Ok(name)
    }

    pub fn forward(&mut self) -> Checked<Forward<'a>> {
        let name = self.name()?;
        let args = self.args()?;
        self.expect("->")?;
        Ok(Forward { name, args, outputs: self.list(Self::output, "")? })
    }

    /// Paddle's files have entries with no comma between them.
    pub fn kernel_entries(&mut self) -> Checked<Vec<KernelEntry<'a>>> {
        let mut entries = Vec::new();
        while entries.is_empty() || self.token != Token::End {
            let name = self.name()?;
            let kinds = self.eat("{")?.then(|| self.kinds()).transpose()?;
            self.eat(",")?;
            entries.push(KernelEntry { name, kinds });
        }
        Ok(entries)
    }

    fn kinds(&mut self) -> Checked<Kinds> {
        let kind = |parser: &mut Self| parser.keyword("kind", &Kind::NAMES);
        Ok(Kinds { inputs: self.list(kind, "->")?, outputs: self.list(kind, "}")? })
    }

    pub fn alias(&mut self) -> Checked<Alias<'a>> {
        self.expect("(")?;
        let input = self.name()?;
        self.expect("->")?;
        let output = self.name()?;
        self.expect(")")?;
        Ok(Alias { input, output })
    }

    pub fn call(&mut self) -> Checked<Call<'a>> {
        self.call_with(Self::expr)
    }

    /// A call in which an attribute may repeat its default, as in `transpose_x=false`.
    pub fn composite(&mut self) -> Checked<Call<'a>> {
        self.call_with(|parser: &mut Self| {
            let has_default = parser.token == Token::Name && parser.next_is("=");
            let arg = parser.expr()?;
            if has_default {
                parser.expect("=")?;
                parser.expr()?;
            }
            Ok(arg)
        })
    }

    fn call_with(&mut self, arg: impl Rule<'a, Expr<'a>>) -> Checked<Call<'a>> {
        let name = self.name()?;
        self.expect("(")?;
        Ok(Call { name, args: self.list(arg, ")")? })
    }
}
