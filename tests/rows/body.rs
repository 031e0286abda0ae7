//! Random bodies of row kernels. One can be traced as a kernel, or computed plainly on the numbers of a row.

use opwright::prelude::*;

/// A value, from those of the earlier nodes. Each is smooth almost everywhere, and stays near one in size.
#[derive(Clone, Copy, Debug)]
enum Node {
    Input(usize),
    Position,
    Sum(usize, usize),
    Difference(usize, usize),
    Product(usize, usize),
    Quotient(usize, usize),
    Larger(usize, usize),
    Choice(usize, usize, usize),
    /// It takes the first node unless the first number is 1 and the second no larger.
    Setting([f64; 2], usize, usize),
    Gaussian(usize),
    Root(usize),
    Logarithm(usize),
    Tanh(usize),
    Sine(usize),
    RowMean(usize),
    RowSum(usize),
    RowMax(usize),
    RowMin(usize),
    RowLogSumExp(usize),
    /// It takes the last element if the row's own input is negative, and else the one in the middle.
    RowAt(usize),
}

#[derive(Debug)]
pub struct Body(Vec<Node>);

impl Body {
    pub fn drawn(seed: i64) -> Self {
        let mut state = seed as u64;
        let mut below = |bound: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % bound
        };
        let mut nodes: Vec<_> = (0..4).map(Node::Input).chain([Node::Position]).collect();
        for _ in 0..4 + below(20) {
            // One argument is recent, so that chains are long, and few nodes go unused.
            let (a, b, c) = (nodes.len() - 1 - below(2), below(nodes.len()), below(nodes.len()));
            let varying = [a, below(2)][below(2)];
            use Node::*;
            let choices = [
                Sum(a, b),
                Sum(a, below(4)),
                Difference(b, a),
                Product(a, b),
                Product(a, below(4)),
                Quotient(b, a),
                Larger(a, below(2)),
                Choice(below(2), a, c),
                Setting([below(4), below(4)].map(|it| it as f64 / 2.0), a, c),
                Gaussian(a),
                Root(a),
                Logarithm(a),
                Tanh(a),
                Sine(a),
                RowMean(varying),
                RowSum(varying),
                RowMax(varying),
                RowMin(varying),
                RowLogSumExp(varying),
                RowAt([a, b][below(2)]),
            ];
            nodes.push(choices[below(choices.len())]);
        }
        Self(nodes)
    }

    /// The output for each element, and that for each row.
    pub fn trace<T: Float>(&self, inputs: [T; 4]) -> (T, T) {
        use opwright::math::{Equality, Order, Select};

        let (mut values, one, half) = (Vec::<T>::new(), T::constant(1.0), T::constant(0.5));
        let len = T::from_integer(row::len::<T>());
        for &node in &self.0 {
            let at = |index: usize| values[index];
            values.push(match node {
                Node::Input(index) => inputs[index],
                Node::Position => T::from_integer(row::index::<T>()) / len,
                Node::Sum(a, b) => (at(a) + at(b)) * half,
                Node::Difference(a, b) => at(a) - at(b),
                Node::Product(a, b) => at(a) * at(b),
                Node::Quotient(a, b) => at(a) / (at(b) * at(b) + one),
                Node::Larger(a, b) => at(a).max(at(b)),
                Node::Choice(by, a, b) => Order::less(at(by), half).select(|| at(a), || -at(b)),
                Node::Setting(numbers, a, b) => {
                    let [low, high] = numbers.map(T::constant);
                    (Order::less(low, high) | !Equality::equals(low, one))
                        .select(|| at(a), || at(b))
                }
                Node::Gaussian(a) => (-at(a) * at(a)).exp(),
                Node::Root(a) => (at(a) * at(a) + one).sqrt(),
                Node::Logarithm(a) => (at(a) * at(a) + one).ln(),
                Node::Tanh(a) => at(a).tanh(),
                Node::Sine(a) => at(a).sin(),
                Node::RowMean(a) => row::mean(at(a)),
                Node::RowSum(a) => row::sum(at(a) / len),
                Node::RowMax(a) => row::max(at(a)),
                Node::RowMin(a) => row::min(at(a)),
                Node::RowLogSumExp(a) => row::logsumexp(at(a)) - len.ln(),
                Node::RowAt(a) => {
                    let (len, is_last) =
                        (row::len::<T>(), Order::less(inputs[3], T::constant(0.0)));
                    let [one, two] = [1, 2].map(Integer::<T>::constant);
                    row::at(
                        at(a),
                        Select::<Integer<T>>::select(is_last, || len - one, || len / two),
                    )
                }
            });
        }
        let [.., before, last] = values[..] else { unreachable!() };
        (last + inputs[0] * inputs[2], row::mean(before * inputs[1]))
    }

    /// As [`Body::trace`], on the values that each input has for the elements of one row.
    pub fn compute(&self, inputs: [&[f64]; 4]) -> (Vec<f64>, f64) {
        let (mut values, width) = (Vec::<Vec<f64>>::new(), inputs[0].len());
        let mean = |terms: &mut dyn Iterator<Item = f64>| terms.sum::<f64>() / width as f64;
        for &node in &self.0 {
            let row = |index: usize| values[index].iter().copied();
            let result = match node {
                Node::RowMean(a) | Node::RowSum(a) => mean(&mut row(a)),
                Node::RowMax(a) => row(a).fold(f64::NEG_INFINITY, f64::max),
                Node::RowMin(a) => row(a).fold(f64::INFINITY, f64::min),
                Node::RowLogSumExp(a) => mean(&mut row(a).map(f64::exp)).ln(),
                Node::RowAt(a) => values[a][if inputs[3][0] < 0.0 { width - 1 } else { width / 2 }],
                _ => f64::NAN,
            };
            let element = |column: usize| {
                let at = |index: usize| values[index][column];
                match node {
                    Node::Input(index) => inputs[index][column],
                    Node::Position => column as f64 / width as f64,
                    Node::Sum(a, b) => (at(a) + at(b)) / 2.0,
                    Node::Difference(a, b) => at(a) - at(b),
                    Node::Product(a, b) => at(a) * at(b),
                    Node::Quotient(a, b) => at(a) / (at(b).powi(2) + 1.0),
                    Node::Larger(a, b) => at(a).max(at(b)),
                    Node::Choice(by, a, b) => {
                        if at(by) < 0.5 {
                            at(a)
                        } else {
                            -at(b)
                        }
                    }
                    Node::Setting([low, high], a, b) => {
                        at(if low < high || low != 1.0 { a } else { b })
                    }
                    Node::Gaussian(a) => (-at(a).powi(2)).exp(),
                    Node::Root(a) => at(a).hypot(1.0),
                    Node::Logarithm(a) => at(a).powi(2).ln_1p(),
                    Node::Tanh(a) => at(a).tanh(),
                    Node::Sine(a) => at(a).sin(),
                    _ => result,
                }
            };
            values.push((0..width).map(element).collect());
        }
        let [.., before, last] = &values[..] else { unreachable!() };
        let elements = (0..width).map(|at| last[at] + inputs[0][at] * inputs[2][at]).collect();
        (elements, mean(&mut (0..width).map(|at| before[at] * inputs[1][at])))
    }
}
