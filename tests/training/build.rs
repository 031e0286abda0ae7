//! Generates the ops of the tests.

fn main() {
    opwright_codegen::build("ops.yaml");
}
