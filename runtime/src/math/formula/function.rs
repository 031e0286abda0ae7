//! The functions that a step can apply, and the ways in which it can reduce a row.

macro_rules! functions {
    ($($arity:literal: $($(#[$doc:meta])* $variant:ident $name:literal)*;)*) => {
        /// A function of a formula's values. Unless it says otherwise, it means what the method of its
        /// [name](Function::name) means in [`math`](crate::math), and its arguments have one dtype.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Function {
            $($(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*)*
        }

        impl Function {
            /// The function's name, in snake case.
            pub const fn name(self) -> &'static str {
                match self { $($(Self::$variant => $name,)*)* }
            }

            /// The number of its arguments.
            pub const fn arity(self) -> usize {
                match self { $($(Self::$variant)|* => $arity,)* }
            }
        }
    };
}

functions! {
    1: Neg "neg" Abs "abs" Not "not" Detach "detach" Sqrt "sqrt" Cbrt "cbrt" Erf "erf"
        Exp "exp" Exp2 "exp2" ExpM1 "exp_m1" Ln "ln" Ln1p "ln_1p" Log2 "log2" Log10 "log10"
        Sin "sin" Cos "cos" Tan "tan" Asin "asin" Acos "acos" Atan "atan"
        Sinh "sinh" Cosh "cosh" Tanh "tanh" Asinh "asinh" Acosh "acosh" Atanh "atanh"
        Floor "floor" Ceil "ceil" Round "round" RoundTiesEven "round_ties_even" Trunc "trunc";
    2: Add "add" Sub "sub" Mul "mul" Div "div" Rem "rem" Pow "pow" Max "max" Min "min"
        Hypot "hypot" Atan2 "atan2" Copysign "copysign"
        Equals "equals" Less "less" LessEqual "less_equal"
        BitAnd "bitand" BitOr "bitor" BitXor "bitxor" Shl "shl" Shr "shr"
        /// It multiplies, but gives zero if either factor is zero, even beside an infinity or NaN. Gradients use it,
        /// so that the branch which an `if` did not take adds nothing to them.
        Times "times";
    3: MulAdd "mul_add" Clamp "clamp"
        /// It takes a condition, and then the results for true and for false.
        Select "select";
}

impl Function {
    /// Whether the result is a condition, whatever the dtype of the arguments.
    pub const fn compares(self) -> bool {
        matches!(self, Self::Equals | Self::Less | Self::LessEqual)
    }
}

/// How the values of a row are combined into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reducer {
    /// Their sum, which is zero for an empty row.
    Sum,
    /// The largest, or NaN if there is one. An empty row gives the least value of the dtype.
    Max,
    /// The smallest, or NaN if there is one. An empty row gives the greatest value of the dtype.
    Min,
}

impl Reducer {
    /// The result for an empty row. Cast to an integer, an infinity gives the end of the dtype's range.
    pub(crate) const fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}
