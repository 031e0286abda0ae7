// Running sums along the lanes of `[outer, len, inner]`. A lane is cut into parts, and a team goes through each.

constexpr int STEP = 4;

// The part of this thread's team. `sizes` are `outer`, `len`, `inner`, the parts of a lane, their length, and the team's size.
struct Part {
    // Parts are numbered as the elements of `[outer, parts, inner]`. A team past the last has a `len` of 0.
    i64 number, in_lane, first, len, inner, most_len;
    u32 team, member;

    explicit Part(const Array<6>& sizes) : number(thread_index()), inner(sizes[2]), most_len(sizes[4]), team(u32(sizes[5])) {
        member = u32(split_off(number, team));
        i64 outer = number;
        const i64 column = split_off(outer, inner);
        in_lane = split_off(outer, sizes[3]);
        first = (outer * sizes[1] + in_lane * most_len) * inner + column;
        len = outer < sizes[0] ? smaller(most_len, sizes[1] - in_lane * most_len) : 0;
    }
};

template <class T, class Wide> void total_parts(const T* x, Array<6> sizes, Wide* totals) {
    const Part part(sizes);
    Wide total{};
    for (i64 at = part.member * STEP; at < part.len; at += part.team * STEP) {
        const auto run = load_run<STEP>(x + part.first + at * part.inner, part.inner, run_len<STEP>(part.len - at));
#pragma unroll
        for (int item = 0; item < STEP; ++item) total = step::add_(total, cast<Wide>(run.at[item]));
    }
    total = team_prefix(total, part.team);
    if (part.len > 0 && part.member == part.team - 1) totals[part.number] = total;
}

// `ends` are the running sums at the end of each part. They are null if a lane is one part.
template <class T, class Wide, class Sum> void scan_parts(const T* x, const Wide* ends, Array<6> sizes, Sum* out) {
    const Part part(sizes);
    Wide carry = part.len > 0 && part.in_lane > 0 ? ends[part.number - part.inner] : Wide{};
    // All the teams of a warp take as many steps, since they shuffle together.
    for (i64 start = 0; start < part.most_len; start += part.team * STEP) {
        const i64 at = start + part.member * STEP, offset = part.first + at * part.inner;
        const int len = run_len<STEP>(part.len - at);
        const auto run = load_run<STEP>(x + offset, part.inner, len);
        Wide sums[STEP], total{};
#pragma unroll
        for (int item = 0; item < STEP; ++item) sums[item] = total = step::add_(total, cast<Wide>(run.at[item]));

        Wide before = carry;
        if (part.team > 1) {
            const Wide prefix = team_prefix(total, part.team), earlier = from_lane(prefix, threadIdx.x - 1);
            if (part.member > 0) before = step::add_(carry, earlier);
            total = from_lane(prefix, threadIdx.x | (part.team - 1));
        }
        carry = step::add_(carry, total);

        Pack<Sum, STEP> results;
#pragma unroll
        for (int item = 0; item < STEP; ++item) results.at[item] = cast<Sum>(step::add_(before, sums[item]));
        store_run(out + offset, part.inner, len, results);
    }
}
