//! Generates the ops of the tests, with that of the example `generate`.

fn main() {
    opwright_codegen::Builder::new()
        .files(["ops.yaml", "../../examples/generate/ops.yaml"])
        .build();
}
