#include "bench/synth/vocabulary.h"

#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "kernels/alloc.h"

enum {
    N_BYTES = 256,
    N_LETTERS = 26,
    N_SPECIALS = 3,
    MAX_WORD_BYTES = 16,
    TOKEN_NORMAL = 1,
    TOKEN_CONTROL = 3,
};

#define SPELLED_SPACE "\u0120"

static const char *const SPECIALS[N_SPECIALS] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};

static const char TEMPLATE[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

/* A byte that prints stands for itself, and the others take the code points from 256 on. */
static void add_bytes(struct header *header) {
    for (int byte = 0, spare = N_BYTES; byte < N_BYTES; byte++) {
        bool prints = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        utf8proc_uint8_t spelling[5] = {0};
        utf8proc_encode_char(prints ? byte : spare++, spelling);
        header_item(header, (const char *)spelling);
    }
}

/* Word 0 is the bare space. Every other is an earlier word and a letter, which is its merge. */
static void spell_word(int word, bool as_merge, char text[MAX_WORD_BYTES]) {
    char letters[MAX_WORD_BYTES / 2] = {0}, *first = letters + sizeof letters - 1;
    for (int stem = (word - 1) / N_LETTERS; stem > 0; stem = (stem - 1) / N_LETTERS) {
        *--first = (char)('a' + (stem - 1) % N_LETTERS);
    }
    snprintf(text, MAX_WORD_BYTES, SPELLED_SPACE "%s%s%c", first, as_merge ? " " : "",
             'a' + (word - 1) % N_LETTERS);
}

static void add_words(struct header *header, int n_words, bool as_merges) {
    for (int word = 1; word <= n_words; word++) {
        char text[MAX_WORD_BYTES];
        spell_word(word, as_merges, text);
        header_item(header, text);
    }
}

void synth_add_vocabulary(struct header *header, int size) {
    int first_special = size - N_SPECIALS, n_words = first_special - N_BYTES;
    header_text(header, "tokenizer.ggml.model", "gpt2");
    header_text(header, "tokenizer.ggml.pre", "gpt-2");

    header_texts(header, "tokenizer.ggml.tokens", size);
    add_bytes(header);
    add_words(header, n_words, false);
    for (int i = 0; i < N_SPECIALS; i++) {
        header_item(header, SPECIALS[i]);
    }
    header_texts(header, "tokenizer.ggml.merges", n_words);
    add_words(header, n_words, true);

    int32_t *types = alloc_zeroed((size_t)size, sizeof *types);
    for (int token = 0; token < size; token++) {
        types[token] = token < first_special ? TOKEN_NORMAL : TOKEN_CONTROL;
    }
    header_integers(header, "tokenizer.ggml.token_type", types, size);
    free(types);

    header_integer(header, "tokenizer.ggml.bos_token_id", first_special);
    header_integer(header, "tokenizer.ggml.eos_token_id", size - 1);
    header_flag(header, "tokenizer.ggml.add_bos_token", false);
    header_text(header, "tokenizer.chat_template", TEMPLATE);
}
