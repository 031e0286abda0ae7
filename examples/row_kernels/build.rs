//! Generates `ops`, and the Python functions, from the spec.

fn main() {
    opwright_codegen::Builder::new().file("ops.yaml").python().build();
}
