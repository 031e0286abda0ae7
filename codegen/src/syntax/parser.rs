//! A cursor over the tokens of one value. The first mistake in a value ends its parse.

use std::ops::Range;

use super::Name;
use super::lexer::{Token, name_fault, scan};
use crate::constant::Constant;
use crate::diagnostics::{Checked, Reported, Reporter};
use crate::limits::MAX_NESTING;
use crate::source::Span;
use crate::yaml::Text;

pub(super) struct Parser<'a> {
    text: &'a Text,
    pub report: Reporter<'a>,
    pub token: Token,
    range: Range<usize>,
    /// The place of the token before the current one.
    pub previous: Span,
    depth: usize,
}

/// A rule of the grammar.
pub(super) trait Rule<'a, T>: Fn(&mut Parser<'a>) -> Checked<T> {}

impl<'a, T, F: Fn(&mut Parser<'a>) -> Checked<T>> Rule<'a, T> for F {}

impl<'a> Parser<'a> {
    /// Parses all of `text` by `rule`.
    pub fn parse<T>(text: &'a Text, report: Reporter<'a>, rule: impl Rule<'a, T>) -> Checked<T> {
        let previous = text.span_of(0..0);
        let mut parser = Self { text, report, token: Token::End, range: 0..0, previous, depth: 0 };
        parser.advance()?;
        let parsed = rule(&mut parser)?;
        match parser.token {
            Token::End => Ok(parsed),
            _ => Err(parser.expected("the end of the value")),
        }
    }

    pub fn span(&self) -> Span {
        self.text.span_of(self.range.clone())
    }

    /// The current token as it is written.
    pub fn source(&self) -> &'a str {
        &self.text.value[self.range.clone()]
    }

    pub fn advance(&mut self) -> Checked<()> {
        self.previous = self.span();
        let token;
        (token, self.range) = scan(&self.text.value, self.range.end);
        self.token = token.map_err(|why| self.report.error(self.span(), why))?;
        Ok(())
    }

    /// Whether the token after the current one is `symbol`.
    pub fn next_is(&self, symbol: &str) -> bool {
        &self.text.value[scan(&self.text.value, self.range.end).1] == symbol
    }

    pub fn eat(&mut self, symbol: &str) -> Checked<bool> {
        let found = self.source() == symbol;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn expect(&mut self, symbol: &str) -> Checked<()> {
        self.eat(symbol)?.then_some(()).ok_or_else(|| self.expected(&format!("`{symbol}`")))
    }

    pub fn expected(&self, what: &str) -> Reported {
        let (span, found) = match self.token {
            Token::End => (self.previous, "the end of the value".into()),
            Token::Literal(Constant::Str(_)) => (self.span(), "a string".into()),
            _ => (self.span(), format!("`{}`", self.source())),
        };
        self.report.error(span, format!("expected {what}, found {found}"))
    }

    /// A name that may hold `::`.
    pub fn path(&mut self) -> Checked<Name<'a>> {
        if self.token != Token::Name {
            return Err(self.expected("a name"));
        }
        let name = Name { text: self.source(), span: self.span() };
        self.advance()?;
        Ok(name)
    }

    pub fn name(&mut self) -> Checked<Name<'a>> {
        let name = self.path()?;
        name_fault(name.text).map_or(Ok(name), |fault| Err(self.report.error(name.span, fault)))
    }

    /// A name out of a fixed set, each of which is a `noun`.
    pub fn keyword<T: Copy>(&mut self, noun: &str, choices: &[(&str, T)]) -> Checked<T> {
        self.report.choose(self.path()?, noun, choices)
    }

    /// What stands between `open` and `close`, if `open` is next.
    pub fn enclosed<T>(
        &mut self,
        open: &str,
        rule: impl Rule<'a, T>,
        close: &str,
    ) -> Checked<Option<T>> {
        if !self.eat(open)? {
            return Ok(None);
        }
        let inner = rule(self)?;
        self.expect(close)?;
        Ok(Some(inner))
    }

    /// Items with commas between, up to and including `close`. An empty
    /// `close` is the end of the value. A trailing comma is allowed.
    pub fn list<T>(&mut self, item: impl Rule<'a, T>, close: &str) -> Checked<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close)? {
            items.push(item(self)?);
            if !self.eat(",")? && self.source() != close {
                return Err(match close {
                    "" => self.expected("`,`"),
                    _ => self.expected(&format!("`,` or `{close}`")),
                });
            }
        }
        Ok(items)
    }

    /// Runs `rule` one level deeper. Every cycle in the grammar passes through here.
    pub fn nested<T>(&mut self, rule: impl Rule<'a, T>) -> Checked<T> {
        self.depth += 1;
        self.limit_nesting(self.depth)?;
        let parsed = rule(self);
        self.depth -= 1;
        parsed
    }

    pub fn limit_nesting(&self, depth: usize) -> Checked<()> {
        if depth > MAX_NESTING {
            let message = format!("the expression is nested more than {MAX_NESTING} deep");
            return Err(self.report.error(self.previous, message));
        }
        Ok(())
    }
}
