// The table holds the address of each of the caller's tensors. This function sets one entry for each thread.
inline void set_addresses(i64* table, Array<32> addresses) { table[threadIdx.x] = addresses[threadIdx.x]; }

// The source or the target of a copy is an entry of the table with an offset from that address, or else -1 with a fixed
// address.
inline u8* look_up(const i64* table, const Array<2>& end) {
    return reinterpret_cast<u8*>((end[0] < 0 ? 0 : table[end[0]]) + end[1]);
}

// Copies `bytes` bytes. Each thread takes 16 of them.
inline void address_copy(const i64* table, Array<2> source, Array<2> target, i64 bytes) {
    struct alignas(16) Vector { u64 low, high; };
    const i64 start = 16 * thread_index();
    if (start >= bytes) return;
    const u8* const from = look_up(table, source) + start;
    u8* const to = look_up(table, target) + start;
    if (start + 16 <= bytes && (reinterpret_cast<u64>(from) | reinterpret_cast<u64>(to)) % 16 == 0) {
        *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
        return;
    }
    for (i64 at = 0; at < 16 && start + at < bytes; ++at) to[at] = from[at];
}
