//! `+ - * /` on tensors and plain numbers.

use opwright::prelude::*;
use support::*;

#[test]
fn operators_call_the_standard_ops() -> Result<()> {
    let (x, y) = (vector(&[6f32, 8.0]), vector(&[2f32]));
    assert_holds(&((((&x + &y)? * &y)? - &x)? / y)?, &[5.0, 6.0]);
    assert_holds(&(1.0 - &x)?, &[-5.0, -7.0]);
    assert_holds(&(24 / &x)?, &[4.0, 3.0]);
    Ok(())
}

#[test]
fn a_plain_number_never_widens_a_tensor_of_its_family() -> Result<()> {
    assert_eq!((vector(&[200u8]) + 100)?.to_vec::<u8>()?, [44]);
    assert_eq!((vector(&[3u8]) * 0.5)?.to_vec::<f32>()?, [1.5]);
    assert_eq!((vector(&[150u8]) / 300)?.to_vec::<f32>()?, [0.5]);
    assert_eq!((vector(&[true]) + 1)?.to_vec::<i64>()?, [2]);
    // The number itself is too large for f16, but the product is not.
    let product = (vector(&[f16::from_f32(0.25)]) * 131_072.0)?.to_vec::<f16>()?;
    assert_eq!(product, [f16::from_f32(32768.0)]);
    Ok(())
}
