//! The grammar of expressions, with the precedence of C.

use super::lexer::Token;
use super::parser::Parser;
use super::{Call, Expr, ExprKind};
use crate::constant::Constant;
use crate::diagnostics::Checked;
use crate::model::{BinaryOp, UnaryOp};
use crate::source::Span;

/// From the loosest to the tightest.
const PRECEDENCE: [&[BinaryOp]; 7] = {
    use BinaryOp::*;
    [&[Or], &[And], &[Eq, Ne], &[Lt, Le, Gt, Ge], &[Shl, Shr], &[Add, Sub], &[Mul, Div, Rem]]
};

impl<'a> Expr<'a> {
    pub(super) fn new(kind: ExprKind<'a>, span: Span) -> Self {
        let children: &[Expr] = match &kind {
            ExprKind::Literal(_) | ExprKind::Name(_) => &[],
            ExprKind::List(items) | ExprKind::Call(Call { args: items, .. }) => items,
            ExprKind::Method(child, _) | ExprKind::Unary(_, child) => std::slice::from_ref(child),
            ExprKind::Index(pair) | ExprKind::Binary(_, pair) => &pair[..],
            ExprKind::Ternary(parts) => &parts[..],
        };
        let height = children.iter().map(|child| child.height + 1).max().unwrap_or(0);
        Self { kind, span, height }
    }
}

impl<'a> Parser<'a> {
    pub fn expr(&mut self) -> Checked<Expr<'a>> {
        let condition = self.binary(0)?;
        let Some(then) = self.enclosed("?", Self::inner_expr, ":")? else {
            return Ok(condition);
        };
        let otherwise = self.inner_expr()?;
        self.finish(condition.span, ExprKind::Ternary([condition, then, otherwise].into()))
    }

    fn inner_expr(&mut self) -> Checked<Expr<'a>> {
        self.nested(Self::expr)
    }

    fn binary(&mut self, min_level: usize) -> Checked<Expr<'a>> {
        let mut left = self.unary()?;
        while let Some((level, op)) = self.operator().filter(|&(level, _)| level >= min_level) {
            self.advance()?;
            let right = self.binary(level + 1)?;
            left = self.finish(left.span, ExprKind::Binary(op, [left, right].into()))?;
        }
        Ok(left)
    }

    fn operator(&self) -> Option<(usize, BinaryOp)> {
        PRECEDENCE.iter().enumerate().find_map(|(level, ops)| {
            ops.iter().find(|op| op.symbol() == self.source()).map(|&op| (level, op))
        })
    }

    fn unary(&mut self) -> Checked<Expr<'a>> {
        let start = self.span();
        let op = match self.source() {
            "-" => Some(UnaryOp::Neg),
            "!" => Some(UnaryOp::Not),
            "+" => None,
            _ => return self.postfix(),
        };
        self.advance()?;
        let operand = self.nested(Self::unary)?;
        match op {
            Some(op) => self.finish(start, ExprKind::Unary(op, operand.into())),
            None => Ok(operand),
        }
    }

    fn postfix(&mut self) -> Checked<Expr<'a>> {
        let mut expr = self.primary()?;
        loop {
            expr = if let Some(method) = self.enclosed(".", Self::name, "(")? {
                self.expect(")")?;
                self.finish(expr.span, ExprKind::Method(expr.into(), method))?
            } else if let Some(index) = self.enclosed("[", Self::inner_expr, "]")? {
                self.finish(expr.span, ExprKind::Index([expr, index].into()))?
            } else {
                return Ok(expr);
            };
        }
    }

    fn primary(&mut self) -> Checked<Expr<'a>> {
        let start = self.span();
        if let Some(inner) = self.enclosed("(", Self::inner_expr, ")")? {
            return Ok(Expr { span: start.to(self.previous), ..inner });
        }
        let kind = if let Some(literal) = self.literal() {
            self.advance()?;
            ExprKind::Literal(literal)
        } else if self.eat("{")? {
            ExprKind::List(self.list(Self::inner_expr, "}")?)
        } else if self.token == Token::Name {
            let name = self.path()?;
            match self.eat("(")? {
                true => ExprKind::Call(Call { name, args: self.list(Self::inner_expr, ")")? }),
                false => ExprKind::Name(name),
            }
        } else if self.source() == "[" {
            return Err(self.expected("a list in braces, such as `{1, 2}`"));
        } else {
            return Err(self.expected("an expression"));
        };
        self.finish(start, kind)
    }

    fn literal(&self) -> Option<Constant> {
        match &self.token {
            Token::Literal(constant) => Some(constant.clone()),
            Token::Name => self.source().parse().ok().map(Constant::Bool),
            Token::Symbol | Token::End => None,
        }
    }

    /// Makes a node that runs from `start` to the last token taken.
    fn finish(&self, start: Span, kind: ExprKind<'a>) -> Checked<Expr<'a>> {
        let expr = Expr::new(kind, start.to(self.previous));
        self.limit_nesting(expr.height)?;
        Ok(expr)
    }
}
