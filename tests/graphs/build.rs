//! Generates the ops of the tests.

fn main() {
    opwright_codegen::Builder::new().files(["anywhere/ops.yaml", "ops.yaml"]).build();
}
