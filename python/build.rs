//! Generates the Python functions of the standard ops.

fn main() {
    let spec = std::env::var_os("DEP_OPWRIGHT_SPEC").expect("the build of opwright names it");
    opwright_codegen::Builder::new().file(spec).python().build();
}
