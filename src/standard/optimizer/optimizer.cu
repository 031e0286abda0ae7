// Every thread sees a bad step or learning rate, and writes nothing. The first reports it as the bits of an `f32`.
template <class T, class C>
void adam(const T* grads, const C* step, const C* learning_rate, C beta1, C one_less_beta1, C log_beta1, C beta2,
          C one_less_beta2, C log_beta2, C epsilon, C weight_decay, i64 len, Failure bad_step, Failure bad_learning_rate,
          T* params, T* moments1, T* moments2) {
    constexpr int N = RUN<T>;
    const i64 first = thread_index() * N;
    const auto refuse = [=](Failure failure, C value) {
        if (first == 0) failure.report(__float_as_uint(f32(value)));
    };
    if (!(*step >= 1)) return refuse(bad_step, *step);
    if (!(fabs(*learning_rate) < infinity<C>())) return refuse(bad_learning_rate, *learning_rate);
    const int own = run_len<N>(len - first);
    if (own == 0) return;

    const auto load = [=](const T* values) { return cast_for(static_cast<C*>(nullptr), load_run<N>(values + first, 1, own)); };
    Pack<C, N> grad = load(grads), param = load(params), moment1 = load(moments1), moment2 = load(moments2);
    const C correction1 = -expm1(*step * log_beta1), correction2 = -expm1(*step * log_beta2);
#pragma unroll
    for (int at = 0; at < N; ++at) {
        moment1.at[at] = beta1 * moment1.at[at] + one_less_beta1 * grad.at[at];
        moment2.at[at] = beta2 * moment2.at[at] + one_less_beta2 * grad.at[at] * grad.at[at];
        // Without an epsilon, an element that has had no gradient would become NaN.
        const C scale = correction1 * (sqrt(moment2.at[at] / correction2) + epsilon);
        const C direction = scale == 0 ? C(0) : moment1.at[at] / scale;
        param.at[at] -= *learning_rate * (direction + weight_decay * param.at[at]);
    }
    const auto store = [=](T* to, const Pack<C, N>& values) { store_run(to + first, 1, own, cast_for(to, values)); };
    store(params, param), store(moments1, moment1), store(moments2, moment2);
}
