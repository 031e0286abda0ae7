//! Generates the models' own ops.

fn main() {
    opwright_codegen::build("ops.yaml");
}
