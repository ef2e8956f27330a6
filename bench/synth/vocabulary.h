/* A byte-level BPE tokenizer of any size, with a ChatML template. */
#ifndef SLUICE_BENCH_SYNTH_VOCABULARY_H
#define SLUICE_BENCH_SYNTH_VOCABULARY_H

#include "bench/synth/header.h"

/* Byte b has id b. Then come the words " a" to " z", " aa" and so on, then the special tokens. */
void synth_add_vocabulary(struct header *header, int size);

#endif
