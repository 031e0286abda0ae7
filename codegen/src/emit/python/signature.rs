//! The head of a Python function.

use super::{Function, literals};
use crate::model::{AttrType, Element, TensorType};

const KEYWORDS: &[&str] = &[
    "False", "None", "True", "and", "as", "assert", "async", "await", "break", "class", "continue",
    "def", "del", "elif", "else", "except", "finally", "for", "from", "global", "if", "import",
    "in", "is", "lambda", "nonlocal", "not", "or", "pass", "raise", "return", "try", "while",
    "with", "yield",
];

const MODULE_NAMES: &[&str] =
    &["Sequence", "Tensor", "_Array", "_Operand", "_builtins", "_functions", "_torch_specs"];

/// A keyword, or a name that the module uses, gains an underscore. So does such a name that has some already, which
/// keeps the two apart.
pub(super) fn identifier(name: &str) -> String {
    let stem = name.trim_end_matches('_');
    let is_taken = KEYWORDS.contains(&stem) || MODULE_NAMES.contains(&stem);
    name.to_owned() + if is_taken { "_" } else { "" }
}

impl Function<'_> {
    pub(super) fn parameter_names(&self) -> Vec<String> {
        let inputs = self.op.inputs.iter().map(|it| identifier(&it.name));
        inputs.chain(self.op.attrs.iter().map(|it| identifier(&it.name))).collect()
    }

    /// The line with `def`, and the docstring. `builtins` goes before the name of each built-in type.
    pub(super) fn head(&self, builtins: &str) -> String {
        let list = format!("{builtins}list");
        let outputs = self.op.visible_outputs().map(|(_, it)| tensor_type(it.ty, "Tensor", &list));
        let result = match &outputs.collect::<Vec<_>>()[..] {
            [one] => one.clone(),
            several => format!("{builtins}tuple[{}]", several.join(", ")),
        };
        let (name, parameters) = (identifier(&self.name), self.parameters(builtins).join(", "));
        format!("def {name}({parameters}) -> {result}:\n    {}", literals::text(&self.doc()))
    }

    fn parameters(&self, builtins: &str) -> Vec<String> {
        let (op, first_default) = (self.op, self.first_with_default());
        let inputs = op.inputs.iter().enumerate().map(|(position, it)| {
            let takes_number = self.is_operand(position) && !self.writes(position);
            let ty =
                tensor_type(it.ty, if takes_number { "_Operand" } else { "_Array" }, "Sequence");
            (ty, (position >= first_default).then(|| "None".to_owned()))
        });
        let attrs = op
            .attrs
            .iter()
            .map(|it| (attr_type(it.ty, builtins), it.default.as_ref().map(literals::value)));
        let (mut parameters, mut has_default, mut needs_names) = (Vec::new(), false, false);
        for (name, (ty, default)) in self.parameter_names().iter().zip(inputs.chain(attrs)) {
            // Python takes a required parameter after an optional one only by name.
            if has_default && default.is_none() && !needs_names {
                parameters.push("*".to_owned());
                needs_names = true;
            }
            has_default |= default.is_some();
            let default = default.map(|it| format!(" = {it}")).unwrap_or_default();
            parameters.push(format!("{name}: {ty}{default}"));
        }
        parameters
    }

    fn doc(&self) -> String {
        let Self { op, form, .. } = self;
        let written = op.doc.clone().unwrap_or_else(|| format!("The op `{}`.", op.name));
        if form.in_place {
            format!("{written}\n\nIt writes to {}.", super::super::docs::targets(op))
        } else {
            written
        }
    }
    /// The first argument from which on all can be left out.
    pub(super) fn first_with_default(&self) -> usize {
        let inputs = self.op.inputs.iter().map(|it| it.ty.optional);
        let can_be_left_out = inputs.chain(self.op.attrs.iter().map(|it| it.default.is_some()));
        can_be_left_out.enumerate().filter(|it| !it.1).last().map_or(0, |it| it.0 + 1)
    }
}

fn tensor_type(ty: TensorType, one: &str, list: &str) -> String {
    (if ty.list { format!("{list}[{one}]") } else { one.to_owned() })
        + if ty.optional { " | None" } else { "" }
}

/// The type's name in Python and in a schema of PyTorch's, which differ only in the name for a `scalar`.
pub(super) fn element_type(element: Element, scalar: &str) -> &str {
    match element {
        Element::Bool => "bool",
        Element::I32 | Element::I64 => "int",
        Element::F32 | Element::F64 => "float",
        Element::Str => "str",
        Element::Scalar => scalar,
    }
}

fn attr_type(ty: AttrType, builtins: &str) -> String {
    let element = |element| element_type(element, "complex");
    match ty {
        AttrType::One(one) => format!("{builtins}{}", element(one)),
        AttrType::List(item) => format!("Sequence[{builtins}{0}] | {builtins}{0}", element(item)),
        _ => format!("{builtins}str{}", if ty.is_unsettable() { " | None" } else { "" }),
    }
}
