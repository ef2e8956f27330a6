/* mma.sync, ldmatrix and the f16 arithmetic that feeds them. Sums are rounded as plain f32, which
 * a real tensor core need not do. */
#include <string.h>

#include "kernels/formats/floats.h"
#include "tests/sim/device/fragments.h"
#include "tests/sim/device/grid.h"

namespace sim {
namespace {

constexpr int MMA_COLUMNS = 8;

/* Converting is much of the work. */
const std::vector<float> f16_values = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); bits++) {
        values[bits] = f16_to_float((uint16_t)bits);
    }
    return values;
}();

struct MmaOperands {
    const MmaShape &shape;
    void *accumulators;
    const uint32_t *a, *b;
};

struct LdmatrixOperands {
    int n_matrices;
    bool transposed;
    uint32_t *registers;
    const void *row;
};

void require_whole_warp(uint32_t lanes, const char *instruction) {
    if (lanes != ALL_LANES) {
        fault("%s needs all 32 lanes, but only %08x are left", instruction, lanes);
    }
}

void decode(Element type, const uint32_t *registers, int index, float &value) {
    auto bits = (uint16_t)(registers[index / 2] >> 16 * (index % 2));
    value = type == Element::F16 ? f16_values[bits] : bf16_to_float(bits);
}

void decode(Element type, const uint32_t *registers, int index, int32_t &value) {
    auto bits = (uint8_t)(registers[index / 4] >> 8 * (index % 4));
    value = type == Element::U8 ? bits : (bits ^ 0x80) - 0x80;
}

template <typename Number, int PER_REGISTER, int M, int K>
void resolve_mma(void *const operands[WARP_LANES], uint32_t lanes) {
    require_whole_warp(lanes, "mma.sync");
    const MmaShape shape = ((MmaOperands *)operands[0])->shape;
    Number a[M][K], b[K][MMA_COLUMNS], products[M][MMA_COLUMNS] = {};
    for (int lane = 0; lane < WARP_LANES; lane++) {
        const auto &own = *(MmaOperands *)operands[lane];
        for (int i = 0; i < M * K / WARP_LANES; i++) {
            Cell cell = a_cell(lane, i, PER_REGISTER);
            decode(shape.a, own.a, i, a[cell.row][cell.column]);
        }
        for (int i = 0; i < K * MMA_COLUMNS / WARP_LANES; i++) {
            Cell cell = b_cell(lane, i, PER_REGISTER);
            decode(shape.b, own.b, i, b[cell.row][cell.column]);
        }
    }
    for (int row = 0; row < M; row++) {
        for (int k = 0; k < K; k++) {
            for (int column = 0; column < MMA_COLUMNS; column++) {
                products[row][column] += a[row][k] * b[k][column];
            }
        }
    }
    for (int lane = 0; lane < WARP_LANES; lane++) {
        auto *accumulators = (Number *)((MmaOperands *)operands[lane])->accumulators;
        for (int i = 0; i < M * MMA_COLUMNS / WARP_LANES; i++) {
            Cell cell = accumulator_cell(lane, i);
            accumulators[i] += products[cell.row][cell.column];
        }
    }
}

constexpr struct {
    bool is_float;
    int m, k;
    Resolve resolve;
} MMA_FORMS[] = {
    {true, 16, 16, resolve_mma<float, 2, 16, 16>},
    {true, 16, 8, resolve_mma<float, 2, 16, 8>},
    {false, 16, 32, resolve_mma<int32_t, 4, 16, 32>},
    {false, 16, 16, resolve_mma<int32_t, 4, 16, 16>},
    {false, 8, 16, resolve_mma<int32_t, 4, 8, 16>},
};

void resolve_ldmatrix(void *const operands[WARP_LANES], uint32_t lanes) {
    require_whole_warp(lanes, "ldmatrix");
    const auto &first = *(LdmatrixOperands *)operands[0];
    int warp = current_thread() / WARP_LANES;
    uint16_t rows[WARP_LANES][8];
    /* sm_75 wants a valid address even from the lanes whose rows are not loaded. */
    int n_rows = 8 * first.n_matrices;
    int n_checked = sim_settings()->capability <= 75 ? WARP_LANES : n_rows;
    for (int lane = 0; lane < n_checked; lane++) {
        const void *row = ((LdmatrixOperands *)operands[lane])->row;
        if ((uintptr_t)row % sizeof rows[0] || !is_shared(row, sizeof rows[0])) {
            fault("ldmatrix: the row of lane %d is not 16 aligned bytes of shared memory", lane);
        }
        if (lane < n_rows) {
            record_access_by(warp * WARP_LANES + lane, row, sizeof rows[0], Access::READ);
            memcpy(rows[lane], row, sizeof rows[0]);
        }
    }
    for (int lane = 0; lane < WARP_LANES; lane++) {
        Cell low = ldmatrix_cell(lane, 0, first.transposed);
        Cell high = ldmatrix_cell(lane, 1, first.transposed);
        for (int matrix = 0; matrix < first.n_matrices; matrix++) {
            ((LdmatrixOperands *)operands[lane])->registers[matrix] =
                rows[8 * matrix + low.row][low.column] |
                (uint32_t)rows[8 * matrix + high.row][high.column] << 16;
        }
    }
    shared_order_warp(warp); /* no lane goes on before the whole warp has read */
}

/* The product of two f16 is exact in f32. Rounding the sum to odd, with the error that Knuth's
 * two-sum recovers, keeps the second rounding from going astray. */
uint32_t f16_fma(uint16_t a, uint16_t b, uint16_t c) {
    float product = f16_values[a] * f16_values[b], addend = f16_values[c];
    float sum = product + addend, part = sum - product;
    float error = (product - (sum - part)) + (addend - part);
    uint32_t bits = float_to_bits(sum);
    if (error < 0 || error > 0) {
        bits = (bits - ((error < 0) != (sum < 0))) | 1;
    }
    return f16_from_float(float_from_bits(bits));
}

} // namespace

uint32_t f16x2_fma(uint32_t a, uint32_t b, uint32_t c) {
    return f16_fma((uint16_t)a, (uint16_t)b, (uint16_t)c) |
           f16_fma((uint16_t)(a >> 16), (uint16_t)(b >> 16), (uint16_t)(c >> 16)) << 16;
}

void mma(const MmaShape &shape, void *accumulators, const uint32_t *a, const uint32_t *b) {
    bool is_float = shape.a == Element::F16 || shape.a == Element::BF16;
    bool is_on_turing = is_float ? shape.a == Element::F16 && shape.k == 8 : shape.m == 8;
    require_capability(is_on_turing ? 75 : 80, "mma.sync of this shape and type");
    MmaOperands operands = {shape, accumulators, a, b};
    for (const auto &form : MMA_FORMS) {
        if (form.is_float == is_float && form.m == shape.m && form.k == shape.k) {
            return warp_collective(ALL_LANES, form.resolve, &operands);
        }
    }
    fault("mma.sync has no shape m%dn8k%d for this type", shape.m, shape.k);
}

void ldmatrix(int n_matrices, bool transposed, uint32_t *registers, const void *row) {
    require_capability(75, "ldmatrix");
    LdmatrixOperands operands = {n_matrices, transposed, registers, row};
    warp_collective(ALL_LANES, resolve_ldmatrix, &operands);
}

} // namespace sim
