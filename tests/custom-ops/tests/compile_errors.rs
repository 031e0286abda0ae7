//! The messages of the macros. `TRYBUILD=overwrite` rewrites the expected ones.

#[test]
fn mistakes_fail_the_build_with_these_messages() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
