//! What a valid spec means.

use opwright_codegen::model::*;
use opwright_codegen::{Source, check};

use crate::support::{TOUR, entry, find, root};

/// Prints expressions with every node and conversion in sight.
fn show<'a>(op: &Op, exprs: impl IntoIterator<Item = &'a Expr>) -> String {
    let one = |expr: &Expr| match &expr.kind {
        ExprKind::Const(value) => format!("{value:?}"),
        ExprKind::Input(id) => op[*id].name.clone(),
        ExprKind::Attr(id) => op[*id].name.clone(),
        ExprKind::InputLen(id) => format!("len({})", op[*id].name),
        ExprKind::AttrLen(id) => format!("len({})", op[*id].name),
        ExprKind::Rank(id) => format!("rank({})", op[*id].name),
        ExprKind::Dim(id, at) => format!("dim({}, {})", op[*id].name, show(op, [&**at])),
        ExprKind::Item(id, at) => format!("item({}, {})", op[*id].name, show(op, [&**at])),
        ExprKind::DTypeOf(id) => format!("dtype({})", op[*id].name),
        ExprKind::PlaceOf(id) => format!("place({})", op[*id].name),
        ExprKind::Unary(unary, a) => format!("{unary:?}({})", show(op, [&**a])),
        ExprKind::Binary(binary, a, b) => format!("{binary:?}({})", show(op, [&**a, b])),
        ExprKind::Ternary(a, b, c) => format!("If({})", show(op, [&**a, b, c])),
        ExprKind::Present(a) => format!("Some({})", show(op, [&**a])),
        ExprKind::Widen(a) => format!("{}({})", expr.ty, show(op, [&**a])),
    };
    exprs.into_iter().map(one).collect::<Vec<_>>().join(", ")
}

fn params(signature: &Signature) -> String {
    let params = signature.params.iter().map(|param| format!("{} {}", param.ty, param.name));
    params.collect::<Vec<_>>().join(", ")
}

fn kernel(op: &Op) -> &KernelCall {
    let Body::Kernel(call) = &op.body else { panic!("{} has no kernel", op.name) };
    call
}

#[test]
#[rustfmt::skip]
fn defaults_are_constants_of_their_type() {
    let cuda = Place::Device { backend: "cuda".into(), index: 1 };
    for (declaration, ty, default) in [
        ("float a = 1.0e-6f", "float", Value::F32(1e-6)),
        ("float a = .5f", "float", Value::F32(0.5)),
        ("float a = 1.0f/8", "float", Value::F32(0.125)),
        ("double a = 7/2", "double", Value::F64(3.0)),
        ("double a = -INFINITY", "double", Value::F64(f64::NEG_INFINITY)),
        ("int a = (2 << 12) - 1", "int", Value::I32(8191)),
        ("int a = 1 + 2 * 3 - 8 % 5 - 0x10", "int", Value::I32(-12)),
        ("int a = 1 < 2 && !false ? 4:5", "int", Value::I32(4)),
        ("int a = true", "int", Value::I32(1)),
        ("int64_t a = 10000L", "int64_t", Value::I64(10_000)),
        ("int64_t a = -9223372036854775808", "int64_t", Value::I64(i64::MIN)),
        (r#"str a = "}\", \\""#, "str", Value::Str("}\", \\".into())),
        ("IntArray a = {0, -1}", "int64_t[]", Value::List(vec![Value::I64(0), Value::I64(-1)])),
        ("float[] a = {1}", "float[]", Value::List(vec![Value::F32(1.0)])),
        ("str[] a = {}", "str[]", Value::List(vec![])),
        ("Scalar a = \"1e-5\"", "Scalar", Value::Scalar(Number::Float(1e-5))),
        ("Scalar a = false", "Scalar", Value::Scalar(Number::Bool(false))),
        ("Scalar(double) a = 0", "double", Value::F64(0.0)),
        ("DataType a = DataType::BFLOAT16", "DataType", Value::DType(DType::BF16)),
        ("DataType a = DataType::UNDEFINED", "optional DataType", Value::Unset),
        ("DataLayout a = DataLayout::NDHWC", "DataLayout", Value::Layout(Layout::ChannelsLast)),
        ("Place a = CPUPlace()", "Place", Value::Place(Place::Cpu)),
        ("Place a = GPUPlace(1)", "Place", Value::Place(cuda)),
        ("Place a = {}", "optional Place", Value::Unset),
    ] {
        let namespace = root(&entry(&[&format!("args: (Tensor x, {declaration}, int required)")]));
        let attr = &namespace.ops[0].attrs[0];
        assert_eq!((&*Type::Attr(attr.ty).to_string(), &attr.default), (ty, &Some(default)), "{declaration}");
        assert_eq!(Some(&*attr.spelling), declaration.split(' ').next());
    }
}

#[test]
fn flags_land_on_their_tensors() {
    let namespace = root(TOUR);
    let op = find(&namespace, "unstack");
    let inputs: Vec<_> = op.inputs.iter().map(|it| (it.ty.list, it.ty.optional, it.flag)).collect();
    let expected = [
        (false, false, InputFlag::SkipTransform),
        (false, true, InputFlag::SupportTransDtype),
        (true, true, InputFlag::None),
    ];
    assert_eq!(inputs, expected);
    assert_eq!(op[op.outputs[1].view_of.unwrap()].name, "state");
    assert!(op.visible_outputs().map(|(_, it)| &it.name).eq(["parts", "new_state"]));
    assert!(op.traits.random && op.traits.side_effect && !op.traits.collective);
    assert!(find(&namespace, "scale").has_in_place() && !op.has_in_place());
    assert!(find(&namespace, "scale_grad").inputs[0].no_need_buffer);
}

#[test]
fn lengths_are_typed_trees() {
    let namespace = root(TOUR);
    let op = find(&namespace, "unstack");
    assert_eq!(
        show(op, op.outputs.iter().flat_map(|output| &output.length)),
        "If(Lt(axis, I32(0)), dim(x, Add(rank(x), int64_t(axis))), int64_t(item(sizes, I64(0)))), len(state)"
    );
}

#[test]
fn a_kernel_has_entries_selectors_and_a_rule() {
    let namespace = root(TOUR);
    let op = find(&namespace, "scale");
    let call = kernel(op);
    assert_eq!((call.rule, &*show(op, &call.rule_args)), (Rule::Unchanged, "x"));
    assert_eq!(call.entries[1].kinds.as_ref().unwrap().inputs, [Kind::SelectedRows]);
    assert_eq!(namespace[call.entries[1].kernel].location.to_string(), "ops.yaml:10:11");
    let [DTypeSelector::Attr(first), DTypeSelector::Float(second)] = &call.data_type[..] else {
        panic!("{:?}", call.data_type)
    };
    assert_eq!((&*op[*first].name, &*op[second[0]].name), ("dtype", "x"));
    assert_eq!(namespace.rules[0].name, "shapes::Unstack");
    assert_eq!(params(&namespace.rules[0]), "Tensor x, int axis, bool arg3, str arg4");
}

#[test]
fn an_invoke_has_an_expression_for_each_argument_of_its_target() {
    let args =
        "args: (Tensor x, Tensor y, Scalar s, int64_t n, float f, DataType d = {}, int k = 7)";
    let target = entry(&[args, "optional: y"]);
    for (call, expected) in [
        ("blend(x, x, i, i, 1)", "x, Some(x), Scalar(i), int64_t(i), F32(1.0), Unset, I32(7)"),
        (
            "blend(x, {}, 2, 3, 0.5 * i, x.dtype(), -i)",
            "x, Unset, Scalar(Int(2)), I64(3), Mul(F32(0.5), float(i)), Some(dtype(x)), Neg(i)",
        ),
    ] {
        let caller =
            entry(&["op: a", "args: (Tensor x, int i)", "kernel", &format!("invoke: {call}")]);
        let namespace = root(&(caller + &target));
        let Body::Invoke { op, args } = &namespace.ops[0].body else { panic!("{call}") };
        assert_eq!((&*namespace[*op].name, &*show(&namespace.ops[0], args)), ("blend", expected));
    }
}

#[test]
fn a_composite_is_a_function_only_where_it_is_the_body() {
    let namespace = root(TOUR);
    let [function] = &namespace.functions[..] else { panic!("{:?}", namespace.functions) };
    assert_eq!((&*function.name, &*params(function)), ("scaled_relu_impl", "Tensor x, float arg2"));
    let grad = find(&namespace, "scale_grad");
    assert_eq!(show(grad, &grad.composite.as_ref().unwrap().args), "result_grad, by");
}

#[test]
fn ops_that_share_a_kernel_merge_their_signatures() {
    let literal = entry(&["op: a", "kernel: {func: k, param: [x, y, 2]}", "view: (x -> out)"]);
    let optional = entry(&["op: b", "kernel: {func: k}", "optional: y, out"]);
    let namespace = root(&(literal + &optional));
    let [shared] = &namespace.kernels[..] else { panic!("{:?}", namespace.kernels) };
    assert_eq!(params(shared), "Tensor x, optional Tensor y, float arg3");
    assert!(shared.ops.iter().map(|&id| &namespace[id].name).eq(["a", "b"]));
    assert!(!shared.names_agree && shared.outputs[0].ty.optional && !shared.outputs[0].view);
    let first = &namespace.ops[0];
    assert_eq!(show(first, &kernel(first).entries[0].args), "x, Some(y), F32(2.0)");
}

#[test]
fn backward_and_forward_name_each_other() {
    let namespace = root(TOUR);
    let Some(Backward::Op(grad)) = namespace.ops[0].backward else { panic!("no backward op") };
    let forward = namespace[grad].forward.as_ref().unwrap();
    assert!(matches!(forward.op, Callee::Op(op) if op.index() == 0));
    assert_eq!((&*forward.inputs[0], &*forward.outputs[0]), ("input", "result"));
}

#[test]
fn samples_take_defaults_and_flatten_values() {
    let namespace = root(TOUR);
    let [by_shape, by_value] = &namespace.ops[0].samples[..] else { panic!("not two samples") };
    let attrs = [Value::Scalar(Number::Int(1)), Value::I64(4), Value::DType(DType::F64)];
    assert_eq!(by_shape.attrs, attrs);
    assert_eq!(by_shape.inputs[0].as_ref().unwrap()[0].shape, [2, 3]);
    let x = &by_value.inputs[0].as_ref().unwrap()[0];
    assert_eq!((&x.shape[..], x.dtype), (&[1, 2][..], Some(DType::F32)));
    assert_eq!(x.data, SampleData::Values(vec![Number::Int(1), Number::Float(f64::INFINITY)]));
    assert!(by_value.outputs[0].is_some() && by_shape.outputs[0].is_none());
}

#[test]
fn a_pattern_keeps_the_names_that_it_cannot_resolve() {
    let namespace = root(TOUR);
    let Some(Pattern::Call(outer, args)) = &find(&namespace, "scaled_relu").fuses else {
        panic!("no pattern")
    };
    assert_eq!(outer, &Callee::Named("relu".into()));
    let [Pattern::Call(Callee::Op(_), leaves)] = &args[..] else { panic!("{args:?}") };
    assert!(matches!(
        leaves[..],
        [Pattern::Input(_), Pattern::Attr(_), Pattern::Literal(Value::I64(3))]
    ));
}

#[test]
fn rust_keywords_are_names() {
    let namespace =
        root(&entry(&["op: where", "args: (Tensor in, Tensor self, str type, int gen, bool n)"]));
    let names = namespace.kernels[0].params.iter().map(|param| rust_name(&param.name));
    assert_eq!(names.collect::<Vec<_>>(), ["in", "self_", "type", "gen", "n"]);
}

#[test]
fn each_namespace_has_its_own_names() {
    let sparse = Source::memory("sparse.yaml", entry(&["args: (Tensor x)"])).in_module("sparse");
    let spec = check(&[sparse, Source::memory("ops.yaml", entry(&[]))], Mode::Complete).unwrap();
    let found = spec.namespaces.iter().map(|it| (it.module.as_deref(), it.kernels[0].params.len()));
    assert_eq!(found.collect::<Vec<_>>(), [(None, 3), (Some("sparse"), 1)]);
}
