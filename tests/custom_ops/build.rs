//! Generates the specs of the tests.

use opwright_codegen::Builder;

fn main() {
    Builder::new().file("specs/ops.yaml").module("extra", ["specs/extra.yaml"]).build();
    Builder::new().name("derived").file("specs/derived.yaml").build();
    Builder::new().name("rows").file("specs/rows.yaml").interface().build();
    Builder::new().name("complete").file("specs/blend.yaml").build();
    Builder::new().name("interface").file("specs/blend.yaml").interface().build();
}
