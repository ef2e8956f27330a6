/* The kernels that give each row of a step one block: embedding, gathering and staging. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/formats/floats.h"

namespace {

constexpr int ROW_WARPS = 8;
constexpr int ROW_THREADS = ROW_WARPS * WARP_LANES;

DEVICE_FN float half_of(uint32_t pair, int second) {
    return f16_to_float((uint16_t)(pair >> 16 * second));
}

/* In f32, unlike Share::decode, since a row's embedding starts the residual stream. */
template <typename Share>
DEVICE_FN void embed_quantized(const device_matrix &table, int token, float *output) {
    const uint8_t *strip = strip_of(table, token / TILE_ROWS);
    const int second = token / 8 % 2;
    for (int run = (int)threadIdx.x; run < table.columns / 16; run += ROW_THREADS) {
        const int tile = run / 4, lane = token % 8 * 4 + run % 4;
        const block_scales block = Share::load_block(strip, table.n_tiles, tile, lane);
        Share share;
        share.load(strip, table.n_tiles, tile, lane);
        float scale = half_of(share.group_scales(), second), offset = 0;
        if constexpr (Share::HAS_BLOCKS) {
            scale *= half_of(block.scale, second);
        }
        if constexpr (Share::SCALING == SCALING_AFFINE) {
            offset = half_of(share.group_offsets(), second) * half_of(block.offset_scale, second);
        }
#pragma unroll
        for (int pair = 0; pair < LANE_PAIRS; pair++) {
            uint32_t codes = second ? share.codes(1, pair) : share.codes(0, pair);
            reinterpret_cast<float2 *>(output)[run * LANE_PAIRS + pair] =
                make_float2(scale * half_of(codes, 0) - offset, scale * half_of(codes, 1) - offset);
        }
    }
}

DEVICE_FN void embed_floats(const device_matrix &table, int token, float *output) {
    const uint8_t *row = table.bytes + (size_t)token * (table.strip_bytes / TILE_ROWS);
#pragma unroll 4
    for (int column = (int)threadIdx.x; column < table.columns; column += ROW_THREADS) {
        int stored = stored_piece(column / PIECE_COLUMNS) * PIECE_COLUMNS + column % PIECE_COLUMNS;
        output[column] = table.bits == 32
                             ? reinterpret_cast<const float *>(row)[stored]
                             : f16_to_float(reinterpret_cast<const uint16_t *>(row)[stored]);
    }
}

__global__ void __launch_bounds__(ROW_THREADS) embed(const __grid_constant__ embed_job job) {
    const step_row row = job.rows[blockIdx.x];
    const int token = row.token == TOKEN_FROM_SEAT ? job.seats[row.seat].last_token : row.token;
    float *output = job.output + (size_t)blockIdx.x * (size_t)job.table.columns;
    if (job.table.scaling == SCALING_NONE) {
        embed_floats(job.table, token, output);
    } else {
        with_layout(job.table, [&](auto share) {
            embed_quantized<decltype(share)>(job.table, token, output);
        });
    }
}

__global__ void __launch_bounds__(ROW_THREADS) gather(const __grid_constant__ gather_job job) {
    const float *__restrict input = job.input + (ptrdiff_t)job.sources[blockIdx.x] * job.width;
    float *__restrict output = job.output + (ptrdiff_t)blockIdx.x * job.width;
#pragma unroll 4
    for (int column = (int)threadIdx.x; column < job.width; column += ROW_THREADS) {
        output[column] = input[column];
    }
}

struct piece {
    float values[PIECE_COLUMNS];
};

DEVICE_FN piece load_piece(const float *row, int index) {
    const float4 *fours = reinterpret_cast<const float4 *>(row) + 2 * index;
    const float4 a = fours[0], b = fours[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

DEVICE_FN piece weigh_piece(piece input, const device_norm &norm, int index) {
    if (norm.weight) {
        const piece weights = load_piece(norm.weight, index);
#pragma unroll
        for (int i = 0; i < PIECE_COLUMNS; i++) {
            input.values[i] *= weights.values[i];
        }
    }
    return input;
}

DEVICE_FN void store_piece(const staged_rows &staged, int index, const piece &input, float factor) {
    const int stored = stored_piece(index);
    const ptrdiff_t place = staged_row_start(&staged, (int)blockIdx.x) +
                            (ptrdiff_t)(stored / RUN_PIECES) * staged.run_step +
                            stored % RUN_PIECES;
    const float *v = input.values;
    const float4 a = make_float4(v[0] * factor, v[1] * factor, v[2] * factor, v[3] * factor);
    const float4 b = make_float4(v[4] * factor, v[5] * factor, v[6] * factor, v[7] * factor);
    reinterpret_cast<uint4 *>(staged.halves)[place] =
        make_uint4(ptx_f16x2_pack(a.x, a.y), ptx_f16x2_pack(a.z, a.w), ptx_f16x2_pack(b.x, b.y),
                   ptx_f16x2_pack(b.z, b.w));
    if (staged.floats) {
        reinterpret_cast<float4 *>(staged.floats)[2 * place] = a;
        reinterpret_cast<float4 *>(staged.floats)[2 * place + 1] = b;
    }
}

struct stage_shared {
    float scratch[ROW_WARPS];
};

__global__ void __launch_bounds__(ROW_THREADS) stage(const __grid_constant__ stage_job job) {
    const float *input = job.input + (ptrdiff_t)blockIdx.x * job.width;
    const int n_pieces = job.width / PIECE_COLUMNS;
    float squares = 0, largest = 0;
#pragma unroll 2
    for (int index = (int)threadIdx.x; index < n_pieces; index += ROW_THREADS) {
        const piece raw = load_piece(input, index), weighed = weigh_piece(raw, job.norm, index);
#pragma unroll
        for (int i = 0; i < PIECE_COLUMNS; i++) {
            squares = fmaf(raw.values[i], raw.values[i], squares);
            largest = fmaxf(largest, fabsf(weighed.values[i]));
        }
    }
    auto &scratch = block_shared<stage_shared>().scratch;
    largest = block_reduce(largest, larger_of{}, scratch);

    /* A power of two, so that dividing is exact. It leaves the largest value in [2^14, 2^15). */
    const uint32_t exponent = (uint32_t)max((int)(float_to_bits(largest) >> 23) - 14, 1);
    const float factor = float_from_bits((254 - exponent) << 23);
    float scale = float_from_bits(exponent << 23);
    if (job.norm.weight) {
        squares = block_reduce(squares, sum_of{}, scratch);
        scale /= sqrtf(squares / (float)job.width + job.norm.epsilon);
    }
    if (threadIdx.x == 0) {
        job.staged.scales[blockIdx.x] = scale;
    }

    const int n_padded = divide_up(n_pieces, TILE_PIECES) * TILE_PIECES;
#pragma unroll 2
    for (int index = (int)threadIdx.x; index < n_padded; index += ROW_THREADS) {
        store_piece(job.staged, index,
                    index < n_pieces ? weigh_piece(load_piece(input, index), job.norm, index)
                                     : piece{},
                    factor);
    }
}

} // namespace

/* The version of the code that the driver picked counts, not the card's own: a newer card that runs
 * Turing's PTX has only Turing's variants. */
cudaError_t kernels_find_generation(generation *generation) {
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, gather);
    *generation = attributes.ptxVersion < 80 ? GENERATION_TURING : GENERATION_AMPERE;
    return status;
}

cudaError_t launch_embed(const launch_target *target, const embed_job *job) {
    return launch(embed, grid_of(job->n_rows), ROW_THREADS, target->stream, *job);
}

cudaError_t launch_gather(const launch_target *target, const gather_job *job) {
    return launch(gather, grid_of(job->n_rows), ROW_THREADS, target->stream, *job);
}

cudaError_t launch_stage(const launch_target *target, const stage_job *job) {
    return launch<stage_shared>(stage, grid_of(job->staged.n_rows), ROW_THREADS, target->stream,
                                *job);
}
