//! The CUDA C of the standard ops.
#![expect(unsafe_code, reason = "nothing checks CUDA C")]

use opwright::cuda::Source;

macro_rules! sources {
    ($($name:ident = $file:literal;)*) => {$(
        // SAFETY: each kernel takes its sizes and strides from the tensors that it is given, whose shapes the op's
        // rule has checked. An index that comes from a tensor is checked before it is used.
        pub(super) static $name: Source = unsafe { Source::new($file, include_str!($file)) };
    )*};
}

sources! {
    ATTENTION = "attention.cu";
    CREATE = "create.cu";
    INDEX = "index.cu";
    NORM = "norm.cu";
    OPTIMIZER = "optimizer.cu";
    POOL = "pool.cu";
    REDUCE = "reduce.cu";
    SOFTMAX = "softmax.cu";
}
