//! Resolves the names in an expression and gives it a type.

use super::header::{Header, Want};
use super::operand::Operand;
use super::operators;
use crate::constant::{Constant, NAMED, named_constant};
use crate::diagnostics::{Checked, Problem, Reporter, all};
use crate::model::{AttrType, Element, Expr, ExprKind, InputId, Place, TensorType, Type};
use crate::near::nearest;
use crate::syntax::{self, Call, ExprKind as Syntax, Name};

#[derive(Clone, Copy)]
pub(super) struct Evaluator<'a> {
    /// Whose arguments may be named.
    op: Option<&'a Header<'a>>,
    report: Reporter<'a>,
    /// The type of a float constant that meets no other float.
    float: Element,
}

impl<'a> Evaluator<'a> {
    pub fn of_constants(report: Reporter<'a>) -> Self {
        Self { op: None, report, float: Element::F64 }
    }

    pub fn of_op(op: &'a Header<'a>) -> Self {
        Self { op: Some(op), ..Self::of_constants(op.report) }
    }

    /// Checks that an expression, which messages call `subject`, fits `ty`.
    pub fn expect(self, expr: &syntax::Expr, ty: Type, subject: &str) -> Checked<Expr> {
        let float = if ty == Element::F32.into() { Element::F32 } else { Element::F64 };
        let converted = Self { float, ..self }.operand(expr)?.convert(ty);
        converted.map_err(|mismatch| self.report.error(expr.span, mismatch.describe(subject, &ty)))
    }

    pub fn operand(self, expr: &syntax::Expr) -> Checked<Operand> {
        let outcome = match &expr.kind {
            Syntax::Literal(constant) => Ok(Operand::Const(constant.clone())),
            Syntax::Name(name) => Ok(self.name(*name)?),
            Syntax::List(items) => {
                Ok(Operand::Const(Constant::List(all(items.iter().map(|it| self.constant(it)))?)))
            }
            Syntax::Call(call) => Ok(Operand::Const(self.place(call)?)),
            Syntax::Method(receiver, method) => Ok(self.method(receiver, *method)?),
            Syntax::Index(parts) => Ok(self.index(&parts[0], &parts[1])?),
            Syntax::Unary(op, operand) => operators::unary(*op, self.operand(operand)?),
            Syntax::Binary(op, parts) => {
                let [left, right] = parts.each_ref().map(|part| self.operand(part));
                operators::binary(*op, left?, right?, self.float)
            }
            Syntax::Ternary(parts) => {
                let [test, then, otherwise] = parts.each_ref().map(|part| self.operand(part));
                operators::ternary(test?, then?, otherwise?, self.float)
            }
        };
        outcome.map_err(|why| self.report.error(expr.span, why))
    }

    pub fn constant(self, expr: &syntax::Expr) -> Checked<Constant> {
        match self.operand(expr)? {
            Operand::Const(constant) => Ok(constant),
            Operand::Typed(_) => Err(self.report.error(expr.span, "expected a constant")),
        }
    }

    pub fn name(self, name: Name) -> Checked<Operand> {
        let constant = named_constant(name.text);
        if let Some(op) = self.op.filter(|_| !name.text.contains("::"))
            && (constant.is_none() || op.find(name.text)?.is_some())
        {
            return Ok(Operand::argument(op, op.resolve(name, Want::Argument)?));
        }
        constant.cloned().map(Operand::Const).ok_or_else(|| {
            let known = NAMED.iter().map(|(known, _)| known.as_str()).chain(["true", "false"]);
            let problem = Problem::new(name.span, format!("`{name}` is not a constant"));
            self.report.problem(problem.suggest(nearest(name.text, known)))
        })
    }

    /// The only calls in an expression are those that make a place.
    fn place(self, Call { name, args }: &Call) -> Checked<Constant> {
        const FUNCTIONS: [&str; 4] = ["CPUPlace", "GPUPinnedPlace", "GPUPlace", "Place"];
        let cuda = |index| Constant::Place(Place::Device { backend: "cuda".into(), index });
        let refuse = |why: &str| self.report.error(name.span, why);
        match (name.text, &args[..]) {
            ("CPUPlace", []) => Ok(Constant::Place(Place::Cpu)),
            ("GPUPinnedPlace", []) => Ok(Constant::Place(Place::Pinned)),
            ("Place", []) => Ok(Constant::List(Vec::new())),
            ("GPUPlace", []) => Ok(cuda(0)),
            ("GPUPlace", [index]) => match self.constant(index)? {
                Constant::Int(index) if let Ok(index) = index.try_into() => Ok(cuda(index)),
                _ => Err(refuse("`GPUPlace` takes an index from 0 to 255")),
            },
            _ if FUNCTIONS.contains(&name.text) => {
                Err(refuse(&format!("too many arguments for `{name}`")))
            }
            _ => {
                let problem =
                    Problem::new(name.span, format!("an expression cannot call `{name}`"));
                Err(self.report.problem(problem.choices(name.text, FUNCTIONS)))
            }
        }
    }

    fn method(self, receiver: &syntax::Expr, method: Name) -> Checked<Operand> {
        let (ty, kind) = match method.text {
            "size" => (AttrType::One(Element::I64), self.size(receiver)?),
            "dtype" => {
                (AttrType::DType { unsettable: false }, ExprKind::DTypeOf(self.tensor(receiver)?))
            }
            "place" => {
                (AttrType::Place { unsettable: false }, ExprKind::PlaceOf(self.tensor(receiver)?))
            }
            "dims" => {
                let message = "`dims()` must be followed by `[index]` or `.size()`";
                return Err(self.report.error(method.span, message));
            }
            _ => {
                let known = ["size", "dims", "dtype", "place"];
                return Err(self.report.unknown("method", method, known));
            }
        };
        Ok(Operand::typed(Type::Attr(ty), kind))
    }

    fn size(self, of: &syntax::Expr) -> Checked<ExprKind> {
        if let Some(tensor) = dims_of(of) {
            return Ok(ExprKind::Rank(self.tensor(tensor)?));
        }
        match self.operand(of)? {
            Operand::Typed(Expr { ty: Type::Tensor(ty), kind: ExprKind::Input(id) }) if ty.list => {
                Ok(ExprKind::InputLen(id))
            }
            Operand::Typed(Expr {
                ty: Type::Attr(AttrType::List(_)),
                kind: ExprKind::Attr(id),
            }) => Ok(ExprKind::AttrLen(id)),
            other => self.unfit(of, "a list argument", &other),
        }
    }

    fn index(self, list: &syntax::Expr, index: &syntax::Expr) -> Checked<Operand> {
        let position = self.expect(index, Element::I64.into(), "an index").map(Box::new);
        if let Some(tensor) = dims_of(list) {
            let kind = ExprKind::Dim(self.tensor(tensor)?, position?);
            return Ok(Operand::typed(Element::I64, kind));
        }
        match self.operand(list)? {
            Operand::Typed(Expr {
                ty: Type::Attr(AttrType::List(element @ (Element::I32 | Element::I64))),
                kind: ExprKind::Attr(id),
            }) => Ok(Operand::typed(element, ExprKind::Item(id, position?))),
            other => self.unfit(list, "`x.dims()` or a list of integers", &other),
        }
    }

    fn tensor(self, expr: &syntax::Expr) -> Checked<InputId> {
        match self.operand(expr)? {
            Operand::Typed(Expr {
                ty: Type::Tensor(TensorType { list: false, optional: false }),
                kind: ExprKind::Input(id),
            }) => Ok(id),
            other => self.unfit(expr, "a single input that is not optional", &other),
        }
    }

    fn unfit<T>(self, expr: &syntax::Expr, expected: &str, found: &Operand) -> Checked<T> {
        Err(self.report.error(expr.span, format!("expected {expected}, found {}", found.noun())))
    }
}

/// The `x` of `x.dims()`.
fn dims_of<'e>(expr: &'e syntax::Expr<'e>) -> Option<&'e syntax::Expr<'e>> {
    match &expr.kind {
        Syntax::Method(tensor, method) if method.text == "dims" => Some(tensor),
        _ => None,
    }
}
