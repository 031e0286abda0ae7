//! The default policy is the whole process's, so this test has one to itself.

use custom_ops::ops;
use opwright::Policy;
use opwright::prelude::*;
use support::process::alone;
use support::{assert_refused, elsewhere};

#[test]
fn the_default_reaches_every_thread_and_a_scope_overrides_it() -> Result<()> {
    alone(|| {
        let image = Tensor::ones(&[1, 2, 2, 2], DType::F32)?.to_layout(Layout::ChannelsLast)?;
        Policy::PERMISSIVE.change_layout(false).make_default();
        assert_refused(elsewhere(|| ops::total(&image)), &["policy"]);
        assert_eq!(Policy::PERMISSIVE.scope(|| ops::total(&image))?.to_scalar::<f32>()?, 36.0);
        Ok(())
    })
}
