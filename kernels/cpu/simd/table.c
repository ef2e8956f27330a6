#include "kernels/cpu/simd/kernels.h"

_Static_assert((int)LANES <= MAX_LANES && (int)TILE_ROWS <= MAX_TILE_ROWS, "buffers are padded");

const struct isa ISA_NAME(isa) = {
    .title = ISA_TITLE,
    .tiling = {.tile_rows = TILE_ROWS, .tile_tokens = TILE_TOKENS, .signed_bytes = SIGNED_BYTES},
    .normalize = ISA_NAME(normalize),
    .scale = ISA_NAME(scale),
    .encode = ISA_NAME(encode),
    .multiply = ISA_NAME(multiply),
    .rotate = ISA_NAME(rotate),
    .store = ISA_NAME(store),
    .attend = ISA_NAME(attend),
    .merge = ISA_NAME(merge),
    .greatest = ISA_NAME(greatest),
    .find = ISA_NAME(find),
    .mass = ISA_NAME(mass),
    .race = ISA_NAME(race),
};
