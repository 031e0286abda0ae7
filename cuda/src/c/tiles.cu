// A copy whose source is dense along the rows and whose target along the columns. A block of 256
// threads reads a tile in the source's order, and writes it in the target's.
template <class From, class To, class FromBatch, class ToBatch>
void copy_tiles(const From* from, To* to, Array<2> sizes, FromBatch from_batch, Array<2> from_strides,
                ToBatch to_batch, Array<2> to_strides) {
    constexpr int SIDE = sizeof(To) <= 4 ? 64 : 32, PASS = 256 / SIDE;
    // The padding puts the elements of a column in different banks.
    __shared__ To tile[SIDE][SIDE + (sizeof(To) < 4 ? 4 / sizeof(To) : 1)];

    const u32 down = u32((sizes[0] + SIDE - 1) / SIDE), across = u32((sizes[1] + SIDE - 1) / SIDE);
    const i64 left = i64(blockIdx.x % across) * SIDE, top = i64(blockIdx.x / across % down) * SIDE;
    const i64 matrix = blockIdx.x / across / down;
    const int rows = int(smaller<i64>(SIDE, sizes[0] - top)), columns = int(smaller<i64>(SIDE, sizes[1] - left));
    const int fast = threadIdx.x % SIDE, slow = threadIdx.x / SIDE;

    const i64 source = from_batch.offset(matrix) + (top + fast) * from_strides[0] + left * from_strides[1];
#pragma unroll
    for (int pass = 0; pass < SIDE; pass += PASS) {
        const int column = slow + pass;
        if (fast < rows && column < columns) tile[column][fast] = cast<To>(from[source + column * from_strides[1]]);
    }
    __syncthreads();

    const i64 target = to_batch.offset(matrix) + top * to_strides[0] + (left + fast) * to_strides[1];
#pragma unroll
    for (int pass = 0; pass < SIDE; pass += PASS) {
        const int row = slow + pass;
        if (row < rows && fast < columns) to[target + row * to_strides[0]] = tile[fast][row];
    }
}
