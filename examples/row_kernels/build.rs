//! Generates `ops` from the spec.

fn main() {
    opwright_codegen::build("ops.yaml");
}
