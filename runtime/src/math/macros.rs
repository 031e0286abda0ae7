//! The macros with which the number types implement their operators and methods.

/// Implements operator traits such as `Add` for a type, from entries such as `Add::add: |a, b| result;`. The generic
/// parameters of the `impl` go in square brackets.
macro_rules! operators {
    (impl $generics:tt $type:ty: $($trait:ident::$name:ident: |$($operand:ident),+| $result:expr;)*) => {
        $(operators!($generics $type, $trait::$name($($operand),+) $result);)*
    };
    ([$($generics:tt)*] $type:ty, $trait:ident::$name:ident($a:ident $(, $b:ident)?) $result:expr) => {
        impl<$($generics)*> std::ops::$trait for $type {
            type Output = Self;

            #[inline(always)]
            fn $name(self $(, $b: Self)?) -> Self {
                let $a = self;
                $result
            }
        }
    };
}

/// Implements `+=`, `-=`, `*=` and `/=` for a generic number type such as `Int<T>`, from its binary operators.
macro_rules! assign_operators {
    ($wrapper:ident) => {
        assign_operators!($wrapper: Add::add, AddAssign::add_assign; Sub::sub, SubAssign::sub_assign;
            Mul::mul, MulAssign::mul_assign; Div::div, DivAssign::div_assign);
    };
    ($wrapper:ident: $($trait:ident::$method:ident, $assign:ident::$assign_method:ident);*) => {$(
        impl<T> std::ops::$assign for $wrapper<T>
        where
            Self: Copy + std::ops::$trait<Output = Self>,
        {
            #[inline(always)]
            fn $assign_method(&mut self, other: Self) {
                *self = std::ops::$trait::$method(*self, other);
            }
        }
    )*};
}

/// Implements methods of a wrapper type: each calls the method of the same name on its operands' `$field`, and passes
/// the result to `$wrap`.
macro_rules! forward {
    ($wrap:expr, $field:tt -> $output:ty: $($name:ident($($argument:ident),*))*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> $output {
            $wrap(self.$field.$name($($argument.$field),*))
        }
    )*};
}

/// Implements `Integral` for a type that has `Bits`.
macro_rules! integral {
    ($type:ty) => {
        impl Integral for $type {}

        integral!($type: from i32, i64);
        integral!($type: Add::add, Sub::sub, Mul::mul, Div::div, Rem::rem,
            BitAnd::bitand, BitOr::bitor, BitXor::bitxor, Shl::shl, Shr::shr);
    };
    ($type:ty: from $($plain:ty),*) => {$(
        impl From<$plain> for $type {
            #[inline(always)]
            fn from(value: $plain) -> Self {
                Self::constant(value)
            }
        }
    )*};
    ($type:ty: $($trait:ident::$name:ident),*) => {$(
        impl std::ops::$trait<i64> for $type {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: i64) -> Self {
                std::ops::$trait::$name(self, Self::from(other))
            }
        }
    )*};
}
