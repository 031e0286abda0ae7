// What the C of a weight format uses. A format is a struct with its `ELEMENTS` and `BYTES`, and a function `decode` that
// calls `use(index, element)` for each element of a block.

// The bytes of a block, in registers. They are loaded as wide as the block's size and address allow.
template <int BYTES> struct BlockBytes {
    u32 words[BYTES / 4 + 2] = {};

    explicit BlockBytes(const u8* block) {
        constexpr int WIDEST = BYTES % 16 == 0 ? 16 : BYTES % 4 == 0 ? 4 : BYTES % 2 == 0 ? 2 : 1;
        if (u64(block) % WIDEST == 0) load<WIDEST>(block);
        else load<1>(block);
    }

    template <int WIDTH> void load(const u8* block) {
#pragma unroll
        for (int at = 0; at < BYTES; at += WIDTH) {
            const auto part = *reinterpret_cast<const Words<WIDTH>*>(block + at);
            if constexpr (WIDTH < 4) {
                words[at / 4] |= u32(part.at) << at % 4 * 8;
            } else {
#pragma unroll
                for (int word = 0; word < WIDTH / 4; ++word) words[at / 4 + word] = part.at[word];
            }
        }
    }

    // The word that starts at byte `at`.
    u32 from(int at) const { return u32((u64(words[at / 4 + 1]) << 32 | words[at / 4]) >> at % 4 * 8); }
};

// A thread decodes a block, and stores it in runs.
template <class F, class T> void decode_blocks(const u8* weight, i64 blocks, T* out) {
    if (thread_index() >= blocks) return;
    constexpr int N = RUN<T>;
    out += thread_index() * F::ELEMENTS;
    Pack<T, N> run{};
    F::decode(weight + thread_index() * F::BYTES, [&](int index, f32 element) {
        run.at[index % N] = cast<T>(element);
        if (index % N == N - 1 || index == F::ELEMENTS - 1) store_run(out + index / N * N, 1, index % N + 1, run);
    });
}
