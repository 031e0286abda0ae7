//! Each kind of mistake gives one error, at its token. `«»` marks where.

use opwright_codegen::{Mode, Severity, Source, check};

use crate::support::{assert_only_error, assert_refused, entry, load};

/// Each case changes lines of a valid entry, and stands after `before`.
#[track_caller]
fn assert_entries_refused(before: &str, cases: &[(&[&str], &str)]) {
    assert_refused(
        cases.iter().map(|&(changes, words)| (before.to_owned() + &entry(changes), words)),
    );
}

#[test]
#[rustfmt::skip]
fn yaml() {
    assert_refused([
        ("«op»: blend\n", "expected a list of ops"),
        ("- «blend»\n", "to be a map"),
        ("- op: blend\n  doc: a«:» b\n", "quote a value that holds `: `"),
        ("- op:\u{a0}blend\n  doc«:» a\n", "no-break space"),
        ("«`»``yaml\n", "code fence"),
        ("- op: blend\n  kernel: «*»base\n", "unknown anchor"),
        ("- op: blend\n  <<: «5»\n", "`<<` takes a map"),
        ("- op: blend\n  «doc»: !note text\n", "YAML tag"),
        ("- op: blend\n  «5»: x\n", "a key must be a name"),
        ("- {a: &k 1, b: &«k» 2, c: *k, d: &other 3}\n", "anchor `k` is defined twice"),
    ].map(|(yaml, words)| (yaml.to_owned(), words)));
}

#[test]
fn a_tab_and_a_control_character_are_located() {
    for (yaml, place, words) in [
        (&b"- op: a\n  kernel:\n\tfunc: a\n"[..], "ops.yaml:3:1", "a tab"),
        (b"- op: a\n  doc: b\x07\n", "ops.yaml:2:9", "control characters"),
        (b"- op: a\n  doc: caf\xe9\n", "ops.yaml:2:11", "not valid text"),
    ] {
        let report = load(yaml, Mode::Complete).unwrap_err();
        assert_eq!(report.diagnostics[0].location.as_ref().unwrap().to_string(), place);
        assert!(report.diagnostics[0].message.contains(words), "{report}");
    }
}

#[test]
#[rustfmt::skip]
fn keys() {
    assert_entries_refused("", &[
        (&["kernel", "«kernal»: {func: blend}"], "op `blend`: unknown key `kernal` in an op's entry; did you mean `kernel`?"),
        (&["data_transform: {«skip_transfrom»: x}"], "did you mean `skip_transform`?"),
        (&["«skip_transform»: x"], "it belongs in `data_transform`"),
        (&["kernel: {«fnuc»: blend}"], "did you mean `func`?"),
        (&["«kernel»: {func: other}"], "the key `kernel` is repeated"),
        (&["kernel: {«param»: [x]}"], "`kernel` needs `func`"),
        (&["kernel: «blend»"], "to be a map"),
        (&["op: «blend»", "kernel"], "needs `kernel`, `invoke` or `composite`"),
        (&["op: «blend»", "infer_meta"], "needs `shapes` or `infer_meta`"),
        (&["invoke: «other»(x)"], "not both"),
        (&["doc: «12»"], "expected text under `doc`, found a number"),
        (&["optional: [x, «true»]"], "found a bool"),
        (&["support_dygraph_mode: «maybe»"], "expected `true` or `false`"),
        (&["traits: «randon»"], "did you mean `random`?"),
        (&["autocast: «promot»"], "did you mean `promote`?"),
        (&["forward: «f () -> Tensor»"], "only a `backward_op`"),
    ]);
    assert_refused([("- «op»: a\n  output: Tensor\n  invoke: f()\n".into(), "needs `args`")]);
}

#[test]
#[rustfmt::skip]
fn arguments_and_outputs() {
    assert_entries_refused("", &[
        (&["args: («Tensr» x)", "optional: x"], "did you mean `Tensor`?"),
        (&["args: (Tensor «x»", "optional: y"], "expected `,` or `)`"),
        (&["args: (Tensor x «Tensor» y)"], "expected `,` or `)`, found `Tensor`"),
        (&["args: (Tensor x, int «x»)"], "`x` is declared twice"),
        (&["args: (Tensor self, int «self_»)"], "one name in Rust"),
        (&["args: (Tensor out)", "output: «Tensor»"], "`out` is declared twice"),
        (&["args: (int n, Tensor «x»)"], "must come before attribute `n`"),
        (&["args: (Tensor x = «1»)"], "name it under `optional`"),
        (&["args: (Tensor «größe»)"], "not an ASCII identifier"),
        (&["args: (Tensor «__x»)"], "reserved"),
        (&["args: (Tensor «true»)"], "is a value"),
        (&["args: (Tensor x, «Place»[] p)"], "no list of `Place`"),
        (&["args: (Tensor x, Scalar(«str») s)"], "unknown number type"),
        (&["output: «int»"], "unknown output type"),
        (&["output: Tensor[](«outs»)"], "`outs` needs a length"),
        (&["output: Tensor(out){«2»}"], "is no list"),
        (&["output: Tensor[](out){«1 - 2»}"], "is negative"),
        (&["output: Tensor[](out){«weight»}"], "must be `int64_t`, but it is `float`"),
        (&["output: Tensor[](out){«x».size()}"], "expected a list argument"),
        (&["output: Tensor[](out){x.«dim»()[0]}"], "did you mean `dims`?"),
        (&["output: Tensor[](out){«y».dims()[0]}", "optional: y"], "not optional"),
        (&["output: Tensor[](out){«x + 1»}"], "`+` cannot take `Tensor` and an integer"),
    ]);
}

#[test]
#[rustfmt::skip]
fn defaults() {
    assert_refused([
        ("float a = «\"half\"»", "the default of `a` must be `float`, but it is a string"),
        ("int a = «2147483648»", "out of range for `int`"),
        ("int a = «0.5»", "but it is a float"),
        ("bool a = «2»", "must be `bool`"),
        ("int[] a = «{1, 2.5}»", "a list that holds a float"),
        ("int[] a = «[»1]", "a list in braces"),
        ("float a = «1e39»", "out of range for `float`"),
        ("float a = «1e-60»", "out of range for `float`"),
        ("double a = «1e999»", "out of range"),
        ("Scalar a = «\"1e999\"»", "must be `Scalar`"),
        ("double a = «1e308 * 10»", "overflows"),
        ("int64_t a = «INT64_MAX + 1» - 1", "overflows"),
        ("int64_t a = «1 << 64»", "overflows"),
        ("int a = «1 / (2 - 2)»", "division by zero"),
        ("float a = «1.0 / 0.0»", "division by zero"),
        ("int a = «010»", "octal"),
        ("int a = «1x»", "not a valid number"),
        ("bool a = «True»", "did you mean `true`?"),
        ("int a = «x»", "not a constant"),
        ("str a = «'»b'", "double quotes"),
        ("DataType a = «DataType::FLAOT32»", "did you mean `DataType::FLOAT32`?"),
        ("Place a = «CpuPlace»()", "did you mean `CPUPlace`?"),
    ].map(|(arg, words)| (entry(&[&format!("args: (Tensor x, {arg})")]), words)));
}

#[test]
#[rustfmt::skip]
fn flags() {
    assert_entries_refused("", &[
        (&["optional: «weight»"], "is an attribute, not an input or an output"),
        (&["no_need_buffer: «out»"], "is an output, not an input"),
        (&["intermediate: «uot»"], "did you mean `out`?"),
        (&["op: «blend»", "intermediate: out"], "not `intermediate`"),
        (&["data_transform: {support_trans_dtype: y, skip_transform: «y»}"], "under both"),
        (&["inplace: (x -> «result»)"], "`result` is not an output"),
        (&["inplace: (x -> out), (y -> «out»)"], "names `out` twice"),
        (&["output: Tensor(a), Tensor(b)", "view: (x -> a), («x» -> b)"], "names `x` twice"),
        (&["output: Tensor[](out){1}", "view: («x -> out»)"], "only one is a list"),
        (&["op: «blend_»"], "needs `inplace`"),
    ]);
}

#[test]
#[rustfmt::skip]
fn kernels_and_rules() {
    assert_entries_refused("", &[
        (&["kernel: {func: blend, param: [x, «wieght»]}"], "did you mean `weight`?"),
        (&["kernel: {func: blend, data_type: «weight» > x}"], "`weight` is neither"),
        (&["kernel: {func: blend, backend: x > «weight»}"], "a `Place` attribute"),
        (&["kernel: {func: blend, layout: «z»}"], "`z` is not an argument"),
        (&["kernel: {func: blend, data_type: «flaot»(x)}"], "did you mean `float`?"),
        (&["kernel: {func: 'a {dense, «dence» -> dense}'}"], "did you mean `dense`?"),
        (&["kernel: {func: '«a» {dense -> dense}'}"], "has 2 inputs, but 1 kind"),
        (&["kernel: {func: 'a {dense, dense -> dense}, «b»'}"], "needs kinds"),
        (&["kernel: {func: 'a {dense -> dense} «b» {dense -> dense}', param: x}"], "never be chosen"),
        (&["infer_meta: {func: «unchanged»}", "optional: x"], "not optional"),
        (&["args: (Tensor[] x)", "infer_meta: {func: «unchanged»}"], "every output to be a list"),
        (&["infer_meta: {func: «broadcast», param: [weight]}"], "needs a tensor"),
    ]);
}

#[test]
#[rustfmt::skip]
fn shared_names() {
    let first = entry(&["op: mix", "infer_meta: {func: a::B}", "kernel: {func: mix}", "inplace: (x -> out)"]);
    assert_entries_refused(&first, &[
        (&["op: «mix»"], "`mix` is defined twice"),
        (&["op: «mix_»", "inplace: (x -> out)"], "the in-place form of `mix`"),
        (&["infer_meta: {func: «a_B»}"], "one name in Rust"),
        (&["kernel: {func: «mix», param: [x]}"], "op `blend`: kernel `mix` is shared with op `mix`, so it must have 3 arguments, not 1"),
        (&["kernel: {func: '«mix» {dense, sparse_coo -> dense}'}"], "its kinds must be all dense, but they are `{dense, sparse_coo -> dense}`"),
        (&["kernel: {func: «mix», param: [x, weight, y]}"], "argument 2 must be `Tensor`, but it is `float`"),
        (&["kernel: {func: «mix», param: [x, y, true]}"], "argument 3 must be `float`, but it is a bool"),
        (&["output: Tensor[](out){1}", "infer_meta: {func: «a::B»}"], "output 1 must be `Tensor`"),
    ]);
}

#[test]
#[rustfmt::skip]
fn invokes() {
    let targets = entry(&["op: mix", "kernel: {func: mix}", "inplace: (x -> out)"])
        + &entry(&["op: typed", "args: (Tensor x, DataType dtype)", "kernel: {func: typed}"]);
    assert_entries_refused(&targets, &[
        (&["kernel", "invoke: «mix»(x)"], "lacks argument `y`"),
        (&["kernel", "invoke: mix(x, y, 1, «2»)"], "takes 3 arguments, but is given 4"),
        (&["kernel", "invoke: mix(x, «y»)", "optional: y"], "must be `Tensor`, but it is `optional Tensor`"),
        (&["kernel", "args: (Tensor x, double d)", "invoke: mix(x, x, «d»)"], "must be `float`, but it is `double`"),
        (&["kernel", "args: (Tensor x, DataType d = {})", "invoke: typed(x, «d»)"], "`optional DataType`"),
        (&["kernel", "output: Tensor(a), Tensor(b)", "invoke: «mix»(x, y)"], "gives 1 output, but this op has 2"),
        (&["kernel", "output: Tensor[]", "invoke: «mix»(x, y)"], "is `Tensor[]`, but `mix` gives `Tensor`"),
        (&["kernel", "invoke: «mix_»(x, y)"], "works in place"),
        (&["kernel", "invoke: «blend»(x, y)"], "in a cycle"),
        (&["kernel", "invoke: by_hand(«z», out)"], "`z` is not an argument or an output"),
        (&["composite: by_hand(x, «z»)"], "`z` is not an argument or an output"),
    ]);
    let ring = entry(&["op: a", "kernel", "invoke: b(x, y)"]) + &entry(&["op: b", "kernel", "invoke: «a»(x, y)"]);
    assert_refused([(ring, "in a cycle")]);
}

#[test]
#[rustfmt::skip]
fn gradients() {
    const FORWARD: &str = "forward: blend (Tensor x, Tensor y, float weight) -> Tensor(out)";
    let grad = |changes: &[&str]| {
        let valid = ["backward_op: blend_grad", FORWARD, "output: Tensor(x_grad)", "kernel: {func: grad}"];
        entry(&[&valid, changes].concat())
    };
    let plain = entry(&[]);
    assert_refused([
        (entry(&["backward: «blend_gard»"]) + &grad(&[]), "did you mean `blend_grad`?"),
        (entry(&["backward: «BLEND_GRAD»"]) + &grad(&[]), "did you mean `blend_grad`?"),
        (entry(&["backward: «blend»"]), "not a `backward_op`"),
        (entry(&["optional: y"]) + &grad(&["args: (Tensor x, Tensor «y»)"]), "`blend` makes it `optional Tensor`"),
        (plain.clone() + &grad(&["args: (Tensor x, int «weight»)"]), "`blend` makes it `float`"),
        (plain.clone() + &grad(&["output: Tensor[](«x_grad»){2}"]), "`x_grad` is `Tensor[]` here"),
        (entry(&["kernel", "invoke: f(x)", "backward: «derive»"]), "needs an element-wise or row `kernel`"),
        (entry(&["op: other", "backward: «blend_grad»"]) + &plain + &grad(&[]), "the backward op of `blend`"),
        (entry(&["backward: blend_grad"]) + &grad(&["forward: «blnd» () -> Tensor"]), "did you mean `blend`?"),
        (grad(&["forward: «blend» (Tensor x) -> Tensor"]) + &plain, "has 3 arguments, but `forward` gives it 1"),
        (grad(&["forward: blend (Tensor x, Tensor y, int «w») -> Tensor"]) + &plain, "`int` here, but `float`"),
        (grad(&["args: (Tensor «out_gard»)"]) + &plain, "did you mean `out_grad`?"),
        (grad(&["output: Tensor(«dx»)"]) + &plain, "not the gradient of an input"),
    ]);
}

#[test]
#[rustfmt::skip]
fn fuses_and_samples() {
    assert_entries_refused(&entry(&["op: mixer"]), &[
        (&["fuses: «mixer»(x)"], "lacks argument `y`"),
        (&["fuses: mixer(x, «weight»)"], "must be `Tensor`"),
        (&["fuses: mixer(x, y, «relu(x)»)"], "but it is a call"),
        (&["fuses: relu(«weight * 2»)"], "only calls, arguments and literals"),
        (&["fuses: «blend»(x, y)"], "cannot fuse itself"),
        (&["fuses: «relu»(add(x, y)), add(x, y)"], "the op has 1 output"),
        (&["output: Tensor(a), Tensor(b)", "kernel: {func: both}", "fuses: relu(add(x, y)), «exp»(x)"], "one of the calls inside that of `relu`"),
        (&["fuses: «relu»(x)"], "gives no value to argument `y`"),
        (&["samples: [{«x»: [1]}]"], "lacks argument `y`"),
        (&["samples: [{x: [1], «yy»: [1]}]"], "did you mean `y`?"),
        (&["samples: [{x: [1], y: [1], «y»: [2]}]"], "repeated"),
        (&["samples: [{x: [1], y: [2, «-1»]}]"], "a dim must be"),
        (&["samples: [{x: [1], y: [1], weight: «heavy»}]"], "`weight` must be `float`"),
        (&["samples: [{x: [1], y: {values: [[1, 2], [«3»]]}}]"], "ragged"),
        (&["samples: [{x: [1], y: {values: [«300»], dtype: uint8}}]"], "cannot hold"),
        (&["samples: [{x: [1], y: {shape: [1], dtype: «flaot32»}}]"], "did you mean `float32`?"),
        (&["samples: [{x: [1], y: {shape: [1], range: [«2», 1]}}]"], "the lower one first"),
        (&["samples: [{x: [1], y: {values: 1, range: [«0», 1]}}]"], "has no `shape` or `range`"),
        (&["samples: [{x: [1], y: [1], out: [«1»]}]"], "{values: [...]}"),
    ]);
    assert_entries_refused("- {op: mixer, args: '(Tensor x, Tensor y)', output: Tensor, invoke: 'mix(x, y)'}\n", &[
        (&["fuses: «mixer»(x, y)"], "`mixer` has no kernel"),
        (&["op: blend_", "inplace: (x -> out)", "fuses: «add»(x, y)"], "only in place"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_token_is_found_in_every_style_of_scalar() {
    assert_refused([
        "(Tensor x,\n    «Tensr» y)",
        "&anchor # note\n    (Tensor x,\n\n    «Tensr» y)",
        "|  # Tensr\n    (Tensor x,\n    «Tensr» y)",
        ">-\n    (Tensor x,\n    «Tensr» y)",
        "'(Tensor x, str s = \"it''s é\",\n    «Tensr» y)'",
        "\"(Tensor x, str s = \\\"\\u00e9\\t\\\",\\n \\\n    «Tensr» y)\"",
    ].map(|args| (entry(&["op: blend # größe", &format!("args: {args}")]), "`Tensr`")));
}

#[test]
fn one_run_reports_every_error() {
    let first =
        entry(&["args: (Tensor x, «flaot» w)", "optional: «z»", "«dok»: a", "backward: «b»"]);
    let second =
        entry(&["op: other", "infer_meta: {func: «broadcast», param: []}", "view: («z» -> out)"]);
    assert_refused([(first + &second, "op `other`: `z` is not an input")]);
}

#[test]
fn an_interface_only_warns_of_undefined_names() {
    let yaml = entry(&["backward: elsewhere", "composite: f(x, axis)"]);
    let warnings = load(yaml, Mode::Interface).unwrap().warnings.diagnostics;
    let found: Vec<_> =
        warnings.iter().map(|it| (it.severity, it.location.as_ref().unwrap().line)).collect();
    assert_eq!(found, [(Severity::Warning, 6), (Severity::Warning, 7)]);
    assert!(load(entry(&["optional: z"]), Mode::Interface).is_err());
}

#[test]
fn a_function_or_rule_with_nearly_a_known_name_gets_a_warning() {
    let yaml =
        entry(&["infer_meta: {func: broadcats}"]) + &entry(&["op: a", "kernel", "invoke: blnd(x)"]);
    let warnings = load(yaml, Mode::Complete).unwrap().warnings.diagnostics;
    let help: Vec<_> = warnings.iter().flat_map(|it| it.help.as_deref()).collect();
    assert_eq!(help, ["did you mean `broadcast`?", "did you mean `blend`?"]);
}

#[test]
fn namespaces_are_checked_apart() {
    let file = |changes: &[&str]| Source::memory("ops.yaml", entry(changes));
    let grad = file(&["backward_op: g", "forward: blend () -> Tensor"]);
    for (sources, words) in [
        (vec![file(&[]), grad.clone().in_module("sparse")], "`blend`, which is not defined"),
        (vec![file(&["op: sparse"]), file(&[]).in_module("sparse")], "and a submodule"),
        (vec![file(&[]).in_module("a-b")], "cannot name a submodule"),
        // An op may be in the file that cannot be read, so that is the only error.
        (vec![Source::file("no/such/file.yaml"), grad], "cannot read `no/such/file.yaml`"),
    ] {
        assert_only_error(&check(&sources, Mode::Complete).unwrap_err(), words);
    }
}

#[test]
#[rustfmt::skip]
fn shapes_and_rows() {
    let along = "args: (Tensor x, Tensor y, int axis = 0, float weight = 0.5)";
    let plain = "shapes: {x: [..., n], y: [..., n], out: [..., n]}";
    let cases: [(&[&str], &str); _] = [
        (&["shapes: {«z»: [n], out: [n]}"], "`z` is not"),
        (&["shapes: {«x»: [n]}"], "`shapes` lacks output `out`"),
        (&["shapes: {x: [n], «x»: [n], out: [n]}"], "is repeated"),
        (&["shapes: {x: «n», out: [n]}"], "a list of dims"),
        (&["shapes: {x: [n, «...»], out: [n]}"], "can only come first"),
        (&["shapes: {x: [«-1»], out: []}"], "a dim is a name"),
        (&["shapes: {x: [«n % 2»], out: []}"], "a dim is a name"),
        (&["shapes: {x: [«weight»], out: []}"], "cannot be a dim"),
        (&["shapes: {«weight»: [], out: []}"], "is an attribute"),
        (&["shapes: {x: [width], out: [«widht»]}"], "no input gives the dim `widht`"),
        (&["shapes: {x: [«n» * n], out: []}"], "no input gives the dim `n`"),
        (&["optional: y", "shapes: {y: [«n»], out: [n]}"], "only an optional input"),
        (&["shapes: {x: [n], «out»: [..., n]}"], "but no required input does"),
        (&[along, plain, "rows: {axes: «weight»}"], "must be an integer attribute"),
        (&[along, plain, "rows: {axes: axis, keepdim: «axis»}"], "must be a bool attribute"),
        (
            &[along, "shapes: {x: [..., a, b], out: [...]}", "rows: {axes: «axis»}"],
            "more than one dim",
        ),
    ];
    assert_entries_refused("", &cases);
}
