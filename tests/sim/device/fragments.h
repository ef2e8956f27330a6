/* Where each element of a lane's registers lies in the matrices of mma.sync and ldmatrix, after
 * "Matrix Fragments" in the PTX manual. Elements count from the low bits of the first register. */
#ifndef SLUICE_TESTS_SIM_DEVICE_FRAGMENTS_H
#define SLUICE_TESTS_SIM_DEVICE_FRAGMENTS_H

namespace sim {

struct Cell {
    int row, column;
};

/* In A, [m][k]. A register holds two 16-bit elements or four 8-bit ones. */
constexpr Cell a_cell(int lane, int element, int per_register) {
    int word = element / per_register;
    return {lane / 4 + 8 * (word % 2),
            (4 * (word / 2) + lane % 4) * per_register + element % per_register};
}

/* In B, [k][n]. */
constexpr Cell b_cell(int lane, int element, int per_register) {
    int word = element / per_register;
    return {(4 * word + lane % 4) * per_register + element % per_register, lane / 4};
}

/* In C and D, [m][n]. */
constexpr Cell accumulator_cell(int lane, int element) {
    return {lane / 4 + 8 * (element / 2), 2 * (lane % 4) + element % 2};
}

/* In one 8 by 8 matrix of ldmatrix, whose row r is at the address given by lane 8 * matrix + r. */
constexpr Cell ldmatrix_cell(int lane, int element, bool transposed) {
    Cell cell = accumulator_cell(lane, element);
    return transposed ? Cell{cell.column, cell.row} : cell;
}

} // namespace sim

#endif
