//! Generates the ops of the tests, with those of the example `generate` and of the tests of graphs.

fn main() {
    opwright_codegen::Builder::new()
        .files([
            "ops.yaml",
            "../../examples/generate/ops.yaml",
            "../../examples/train/ops.yaml",
            "../graphs/anywhere/ops.yaml",
        ])
        .build();
}
