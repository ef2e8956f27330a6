/* Matrix products: our own on tensor cores, and what goes before and after one by cuBLAS.
 *
 * Weights are the 16-row operand of mma and tokens the 8-column one. A warp streams a few strips
 * straight from memory into registers, and reads the staged input through L1. The warps of a block
 * take different strips, or, where that would leave the device idle, share the columns of the same
 * strips. They meet only at the end, to add up their sums. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"

namespace {

constexpr int WARPS = 8;
constexpr int THREADS = WARPS * WARP_LANES;
constexpr int MMA_TOKENS = 8;

/* Writes one output. `second` is the product with the second part, for ENDING_GATE. */
DEVICE_FN void finish_output(const matmul_job &job, int part, int token, int column, float product,
                             float second) {
    const auto &target = job.parts[part];
    const float scale = job.input.scales[token];
    float *output = target.output + (ptrdiff_t)token * job.output_width + column;
    float value = product * scale + (target.bias ? target.bias[column] : 0);
    if (job.ending == ENDING_GATE) {
        value = value / (1 + expf(-value)) * (second * scale);
    } else if (job.ending == ENDING_ACCUMULATE) {
        value += *output;
    }
    *output = value;
}

/* The work of one warp, which takes TOKEN_TILES * MMA_TOKENS tokens. */
template <generation TARGET, int N_TOKEN_TILES> struct warp_shape {
    static constexpr generation GENERATION = TARGET;
    static constexpr int TOKEN_TILES = N_TOKEN_TILES;
    static constexpr int TOKENS = TOKEN_TILES * MMA_TOKENS;
    /* A second strip halves the loads of input, and the number of warps that there can be. */
    static constexpr int STRIPS = TOKEN_TILES == 1 ? 1 : 2;
    static constexpr int ROWS = STRIPS * TILE_ROWS;
    /* The most blocks in a multiprocessor that leave each enough registers. */
    static constexpr int RESIDENT_BLOCKS = TOKEN_TILES == 1 ? 3 : TOKEN_TILES == 2 ? 2 : 1;
    static_assert(STAGED_BAND_ROWS % TOKENS == 0, "a block's tokens lie in one band");

    using sums = float[STRIPS][TOKEN_TILES][4];

    struct shared {
        float sums[WARPS][MMA_TOKENS][ROWS + 4]; /* padded so that a warp's stores hit 32 banks */
    };
};

/* The grid is [part][rows][tokens]. A block's warps form teams, whose members share the same
 * strips. In a gated op, which counts as one part, an even team has rows of the gate and the next
 * one the same rows of the other matrix. */
struct tile_matmul_job {
    matmul_job matmul;
    int gated;        /* 0 or 1 */
    int sharers_log2; /* adjacent warps in a team */
    int block_rows;
};

template <typename Shape> struct warp_operands {
    const uint8_t *strips[Shape::STRIPS];
    int n_tiles;
    const uint4 *input; /* this lane's piece of the first run */
};

/* DEPTH tiles of each strip, all within one block of scales. Every load of weights is issued before
 * the first is used. */
template <typename Shape, typename Share, int DEPTH>
DEVICE_FN void multiply_tiles(const warp_operands<Shape> &operands, ptrdiff_t first_tile,
                              typename Shape::sums &sums) {
    const int lane = lane_index();
    Share shares[DEPTH][Shape::STRIPS];
    block_scales blocks[Shape::STRIPS];
#pragma unroll
    for (int s = 0; s < Shape::STRIPS; s++) {
        blocks[s] = Share::load_block(operands.strips[s], operands.n_tiles, first_tile, lane);
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            shares[d][s].load(operands.strips[s], operands.n_tiles, first_tile + d, lane);
        }
    }
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
        /* Only a fence for the compiler. It would otherwise start loads of input early, and make
         * room for them by holding back loads of weights, which have much further to come. */
        if (d == 0) {
            __syncwarp();
        }
        lane_weights weights[Shape::STRIPS];
#pragma unroll
        for (int s = 0; s < Shape::STRIPS; s++) {
            shares[d][s].decode(blocks[s], weights[s]);
        }
#pragma unroll
        for (int piece = 0; piece < 2; piece++) {
            const uint4 *run =
                operands.input + (2 * (first_tile + d) + piece) * (STAGED_BAND_ROWS * RUN_PIECES);
#pragma unroll
            for (int n = 0; n < Shape::TOKEN_TILES; n++) {
                const uint4 input = run[n * WARP_LANES];
#pragma unroll
                for (int i = 0; i < 2 * Shape::STRIPS; i++) {
                    const int s = i % Shape::STRIPS, word = i / Shape::STRIPS * 2;
                    const int pair = 4 * piece + word;
                    warp_multiply<Shape::GENERATION>(sums[s][n], weights[s][0][pair],
                                                     weights[s][1][pair], weights[s][0][pair + 1],
                                                     weights[s][1][pair + 1], word_of(input, word),
                                                     word_of(input, word + 1));
                }
            }
        }
    }
}

/* The sharers of some strips take turns along them. */
template <typename Shape, typename Share>
DEVICE_FN void multiply_strips(const warp_operands<Shape> &operands, int sharer, int n_sharers,
                               typename Shape::sums &sums) {
    /* As many tiles on their way as the shape has registers for. */
    constexpr int NARROW_DEPTH =
        Shape::TOKEN_TILES == 1 || Shape::TOKEN_TILES == 4 ? TILES_PER_BLOCK : 2;
    constexpr int DEPTH = Share::BITS >= 8 ? NARROW_DEPTH / 2 : NARROW_DEPTH;
    const int n_whole = operands.n_tiles & ~(DEPTH - 1);
#pragma unroll 1
    for (int tile = sharer * DEPTH; tile < n_whole; tile += n_sharers * DEPTH) {
        multiply_tiles<Shape, Share, DEPTH>(operands, tile, sums);
    }
    if constexpr (DEPTH > 1 && !Share::HAS_BLOCKS) {
#pragma unroll 1
        for (int tile = n_whole + n_sharers - 1 - sharer; tile < operands.n_tiles;
             tile += n_sharers) {
            multiply_tiles<Shape, Share, 1>(operands, tile, sums);
        }
    }
}

template <typename Shape>
DEVICE_FN void multiply_warp(const tile_matmul_job &job, typename Shape::sums &sums) {
    const int team = warp_index() >> job.sharers_log2, n_sharers = 1 << job.sharers_log2;
    const int sharer = warp_index() & (n_sharers - 1);
    const device_matrix &matrix = job.matmul.parts[(int)blockIdx.z + (team & job.gated)].matrix;
    const int first_strip =
        (int)blockIdx.y * job.block_rows / TILE_ROWS + (team >> job.gated) * Shape::STRIPS;
    if (first_strip >= matrix.n_strips) {
        return;
    }
    const staged_rows &input = job.matmul.input;
    /* Lanes without a token repeat the last one, which costs no further traffic. */
    const int token = min((int)blockIdx.x * Shape::TOKENS + (lane_index() >> 2), input.n_rows - 1);
    warp_operands<Shape> operands;
#pragma unroll
    for (int s = 0; s < Shape::STRIPS; s++) {
        operands.strips[s] = strip_of(matrix, min(first_strip + s, matrix.n_strips - 1));
    }
    operands.n_tiles = matrix.n_tiles;
    operands.input = reinterpret_cast<const uint4 *>(input.halves) +
                     staged_row_start(&input, token) + (lane_index() & 3);

    const auto multiply = [&](auto share) {
        multiply_strips<Shape, decltype(share)>(operands, sharer, n_sharers, sums);
    };
    if (matrix.scaling == SCALING_NONE) {
        multiply(f16_share{});
    } else {
        with_layout(matrix, multiply);
    }
}

/* Adds up the sharers' sums for one tile of tokens, and writes the outputs. */
template <typename Shape>
DEVICE_FN void finish_tokens(const tile_matmul_job &job, int first_token) {
    const auto &shared = block_shared<typename Shape::shared>();
    const int part = (int)blockIdx.z, n_sharers = 1 << job.sharers_log2;
    const unsigned n_items = (unsigned)(MMA_TOKENS * job.block_rows);
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < n_items; item += THREADS) {
        const int row = (int)(item % Shape::ROWS), token = (int)(item / Shape::ROWS % MMA_TOKENS);
        const int run = (int)(item / (Shape::ROWS * MMA_TOKENS));
        const int column = (int)blockIdx.y * job.block_rows + run * Shape::ROWS + row;
        if (first_token + token < job.matmul.input.n_rows &&
            column < job.matmul.parts[part].matrix.rows) {
            const int first_warp = run << (job.sharers_log2 + job.gated);
            float product = 0, second = 0;
#pragma unroll 2
            for (int warp = first_warp; warp < first_warp + n_sharers; warp++) {
                product += shared.sums[warp][token][row];
                second += job.gated ? shared.sums[warp + n_sharers][token][row] : 0;
            }
            finish_output(job.matmul, part, first_token + token, column, product, second);
        }
    }
}

template <typename Shape>
__global__ void __launch_bounds__(THREADS, Shape::RESIDENT_BLOCKS)
    tile_matmul(const __grid_constant__ tile_matmul_job job) {
    if constexpr (TARGET_RUNS<Shape::GENERATION>) {
        if ((int)blockIdx.y * job.block_rows >= job.matmul.parts[blockIdx.z].matrix.rows) {
            return;
        }
        typename Shape::sums sums = {};
        multiply_warp<Shape>(job, sums);

        auto &mine = block_shared<typename Shape::shared>().sums[warp_index()];
        const int g = lane_index() >> 2, t = lane_index() & 3;
#pragma unroll
        for (int n = 0; n < Shape::TOKEN_TILES; n++) {
            if (n > 0) {
                __syncthreads();
            }
#pragma unroll
            for (int i = 0; i < 4 * Shape::STRIPS; i++) {
                mine[2 * t + i % 2][g + i / 2 * 8] = sums[i / 4][n][i % 4];
            }
            __syncthreads();
            finish_tokens<Shape>(job, (int)blockIdx.x * Shape::TOKENS + n * MMA_TOKENS);
        }
    } else {
        ptx_trap();
    }
}

template <typename Shape>
cudaError_t launch_shape(const launch_target &target, const matmul_job &matmul) {
    /* Several short blocks for each place even out the last wave; more tokens make it dearer to
     * have many blocks read the same input. */
    const int wanted_blocks = target.n_multiprocessors * (8 / Shape::TOKEN_TILES);
    const int gated = matmul.ending == ENDING_GATE, n_parts = matmul.n_parts - gated;
    const int n_token_blocks = divide_up(matmul.input.n_rows, Shape::TOKENS);
    int all_rows = 0, most_rows = 0;
    for (int part = 0; part < n_parts; part++) {
        const int rows = matmul.parts[part].matrix.rows;
        all_rows += rows;
        most_rows = rows > most_rows ? rows : most_rows;
    }
    tile_matmul_job job = {matmul, gated, 0, Shape::ROWS * WARPS >> gated};
    while (divide_up(all_rows, job.block_rows) * n_token_blocks < wanted_blocks &&
           job.block_rows > Shape::ROWS &&
           2 << job.sharers_log2 <= matmul.parts[0].matrix.n_tiles) {
        job.sharers_log2++;
        job.block_rows /= 2;
    }
    const dim3 grid = grid_of(n_token_blocks, divide_up(most_rows, job.block_rows), n_parts);
    /* Tokens vary fastest, so that blocks with the same weights run together and share L2. */
    return launch<typename Shape::shared>(tile_matmul<Shape>, grid, THREADS, target.stream, job);
}

template <generation GENERATION>
cudaError_t launch_generation(const launch_target &target, const matmul_job &job) {
    const int n_rows = job.input.n_rows;
    return n_rows <= 8    ? launch_shape<warp_shape<GENERATION, 1>>(target, job)
           : n_rows <= 16 ? launch_shape<warp_shape<GENERATION, 2>>(target, job)
           : n_rows <= 32 ? launch_shape<warp_shape<GENERATION, 4>>(target, job)
                          : launch_shape<warp_shape<GENERATION, 8>>(target, job);
}

/* A warp for each tile. */
__global__ void __launch_bounds__(THREADS) dequantize(const __grid_constant__ dequantize_job job) {
    const int tile = (int)blockIdx.x * WARPS + warp_index(), lane = lane_index();
    const int n_tiles = job.matrix.n_tiles;
    if (tile >= n_tiles) {
        return;
    }
    const uint8_t *strip = strip_of(job.matrix, job.first_strip + (int)blockIdx.y);
    uint4 *output = reinterpret_cast<uint4 *>(job.halves) +
                    (ptrdiff_t)blockIdx.y * n_tiles * TILE_ROWS * TILE_PIECES;
    with_layout(job.matrix, [&](auto share) {
        lane_weights weights;
        share.load(strip, n_tiles, tile, lane);
        share.decode(share.load_block(strip, n_tiles, tile, lane), weights);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t *pairs = &weights[i / 2][i % 2 * 4];
            output[f16_share::locate(n_tiles, tile, lane, i / 2, i % 2)] =
                make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
        }
    });
}

constexpr int FINISH_DEPTH = 4;

__global__ void __launch_bounds__(THREADS) finish(const __grid_constant__ finish_job job) {
    const int token = (int)blockIdx.y, width = job.n_strips * TILE_ROWS;
    const int first_column = job.first_strip * TILE_ROWS;
    const int n_columns = min(width, job.matmul.parts[job.part].matrix.rows - first_column);
    const int first = (int)(blockIdx.x * THREADS * FINISH_DEPTH + threadIdx.x);
    const bool gated = job.matmul.ending == ENDING_GATE;
    float products[FINISH_DEPTH], seconds[FINISH_DEPTH];
#pragma unroll
    for (int i = 0; i < FINISH_DEPTH; i++) {
        const ptrdiff_t index = (ptrdiff_t)token * width + min(first + i * THREADS, n_columns - 1);
        products[i] = job.products[0][index];
        seconds[i] = gated ? job.products[1][index] : 0;
    }
#pragma unroll
    for (int i = 0; i < FINISH_DEPTH; i++) {
        const int column = first + i * THREADS;
        if (column < n_columns) {
            finish_output(job.matmul, job.part, token, first_column + column, products[i],
                          seconds[i]);
        }
    }
}

} // namespace

cudaError_t launch_tile_matmul(const launch_target *target, const matmul_job *job) {
    return target->generation == GENERATION_TURING
               ? launch_generation<GENERATION_TURING>(*target, *job)
               : launch_generation<GENERATION_AMPERE>(*target, *job);
}

cudaError_t launch_dequantize(const launch_target *target, const dequantize_job *job) {
    const dim3 grid = grid_of(divide_up(job->matrix.n_tiles, WARPS), job->n_strips);
    return launch(dequantize, grid, THREADS, target->stream, *job);
}

cudaError_t launch_finish(const launch_target *target, const finish_job *job) {
    const dim3 grid = grid_of(divide_up(job->n_strips * TILE_ROWS, THREADS * FINISH_DEPTH),
                              job->matmul.input.n_rows);
    return launch(finish, grid, THREADS, target->stream, *job);
}
