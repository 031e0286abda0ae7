//! The generated tests of this crate's ops, and the messages of the macros. `TRYBUILD=overwrite` rewrites the
//! expected messages.

use custom_ops::ops;

opwright::test_ops!();

#[test]
fn mistakes_fail_the_build_with_these_messages() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
