//! Row kernels, `shapes`, and what the bodies of generated kernels may hold.

mod body;
mod fusion;
mod kernels;
mod random;
mod shapes;

opwright::include_ops!("rows");
opwright::__private::ops_under_test!("rows");

#[test]
fn optional_and_integer_inputs_and_bit_operations_pass_their_generated_tests() {
    use op_tests::{gray_code, masked_mean, unpack};

    for tested in [unpack::under_test(), gray_code::under_test(), masked_mean::under_test()] {
        opwright::device::present().into_iter().for_each(|place| tested.test_on(place).unwrap());
    }
}
