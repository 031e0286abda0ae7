// Every thread sees a bad step or learning rate, and writes nothing. The first reports it as the bits of an `f32`.
template <class T, class C>
void adam(const T* grads, const C* step, const C* learning_rate, C beta1, C one_less_beta1, C log_beta1, C beta2,
          C one_less_beta2, C log_beta2, C epsilon, C weight_decay, i64 len, Failure bad_step, Failure bad_learning_rate,
          T* params, T* moments1, T* moments2) {
    const i64 at = thread_index();
    const auto refuse = [=](Failure failure, C value) {
        if (at == 0) failure.report(__float_as_uint(f32(value)));
    };
    if (!(*step >= 1)) return refuse(bad_step, *step);
    if (!(fabs(*learning_rate) < infinity<C>())) return refuse(bad_learning_rate, *learning_rate);
    if (at >= len) return;

    const C grad = widen(grads[at]), param = widen(params[at]);
    const C moment1 = beta1 * widen(moments1[at]) + one_less_beta1 * grad;
    const C moment2 = beta2 * widen(moments2[at]) + one_less_beta2 * grad * grad;
    const C correction1 = -expm1(*step * log_beta1), correction2 = -expm1(*step * log_beta2);
    // Without an epsilon, an element that has had no gradient would become NaN.
    const C scale = correction1 * (sqrt(moment2 / correction2) + epsilon);
    const C direction = scale == 0 ? C(0) : moment1 / scale;
    params[at] = cast<T>(param - *learning_rate * (direction + weight_decay * param));
    moments1[at] = cast<T>(moment1), moments2[at] = cast<T>(moment2);
}
