/* What each value of tokenizer.ggml.pre stands for. A GGUF carries only the name, which llama.cpp
 * defines; the patterns behind it come from the tokenizer.json of the model that it names. */
#include "engine/text/pipeline.h"

enum {
    MAX_NAMES = 8,
    MAX_PATTERNS = 6,
};

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEADER "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define GPT4_PATTERN(digits)                                                                       \
    CONTRACTION "|" LEADER "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" SPACES
#define CASED_PATTERN(ending, digits)                                                              \
    LEADER UPPER "*" LOWER "+" ending "|" LEADER UPPER "+" LOWER "*" ending "|" digits "|" SYMBOLS \
                 "[\\r\\n/]*|" SPACES
#define BLOOM_PATTERN " ?[^(\\s|.,!?…。，、।۔،)]+"

#define DEEPSEEK_CJK "[\\x{4E00}-\\x{9FA5}\\x{800}-\\x{4E00}\\x{AC00}-\\x{D7FF}]+"
#define DEEPSEEK_PUNCTUATION                                                                       \
    "\\s?[!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}]+"
#define DEEPSEEK_LETTERS                                                                           \
    "A-Za-z\\x{B5}\\x{C0}-\\x{D6}\\x{D8}-\\x{F6}\\x{F8}-\\x{1BA}\\x{1BC}-\\x{1BF}\\x{1C4}"         \
    "-\\x{293}\\x{295}-\\x{2AF}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37B}-\\x{37D}\\x{37F}"         \
    "\\x{386}\\x{388}-\\x{38A}\\x{38C}\\x{38E}-\\x{3A1}\\x{3A3}-\\x{3F5}\\x{3F7}-\\x{481}"         \
    "\\x{48A}-\\x{52F}\\x{531}-\\x{556}\\x{10A0}-\\x{10C5}\\x{13A0}-\\x{13F5}\\x{13F8}"            \
    "-\\x{13FD}\\x{1C90}-\\x{1CBA}\\x{1CBD}-\\x{1CBF}\\x{1D00}-\\x{1D2B}\\x{1D6B}"                 \
    "-\\x{1D77}\\x{1D79}-\\x{1D9A}\\x{1E00}-\\x{1F15}\\x{1F18}-\\x{1F1D}\\x{1F20}"                 \
    "-\\x{1F45}\\x{1F48}-\\x{1F4D}\\x{1F50}-\\x{1F57}\\x{1F59}\\x{1F5B}\\x{1F5D}\\x{1F5F}"         \
    "-\\x{1F7D}\\x{1F80}-\\x{1FB4}\\x{1FB6}-\\x{1FBC}\\x{1FBE}\\x{1FC2}-\\x{1FC4}\\x{1FC6}"        \
    "-\\x{1FCC}\\x{1FD0}-\\x{1FD3}\\x{1FD6}-\\x{1FDB}\\x{1FE0}-\\x{1FEC}\\x{1FF2}"                 \
    "-\\x{1FF4}\\x{1FF6}-\\x{1FFC}\\x{2102}\\x{2107}\\x{210A}-\\x{2113}\\x{2115}\\x{2119}"         \
    "-\\x{211D}\\x{2124}\\x{2126}\\x{2128}\\x{212A}-\\x{212D}\\x{212F}-\\x{2134}\\x{2139}"         \
    "\\x{213C}-\\x{213F}\\x{2145}-\\x{2149}\\x{214E}\\x{2183}\\x{2184}\\x{2C00}-\\x{2C7B}"         \
    "\\x{2C7E}-\\x{2CE4}\\x{2CEB}-\\x{2CEE}\\x{2CF2}\\x{2CF3}\\x{A640}-\\x{A66D}\\x{A680}"         \
    "-\\x{A69B}\\x{A722}-\\x{A76F}\\x{A771}-\\x{A787}\\x{A78B}-\\x{A78E}\\x{AB70}"                 \
    "-\\x{ABBF}\\x{FB00}-\\x{FB06}\\x{FB13}-\\x{FB17}\\x{FF21}-\\x{FF3A}\\x{FF41}"                 \
    "-\\x{FF5A}\\x{10400}-\\x{1044F}\\x{104B0}-\\x{104D3}\\x{104D8}-\\x{104FB}\\x{10C80}"          \
    "-\\x{10CB2}\\x{10CC0}-\\x{10CF2}\\x{118A0}-\\x{118DF}\\x{1E900}-\\x{1E943}"

/* Pattern strings are joined on purpose. */
/* NOLINTBEGIN(bugprone-suspicious-missing-comma) */
static const struct preset {
    const char *names[MAX_NAMES];
    const char *patterns[MAX_PATTERNS];
    bool nfc, ignore_merges, adds_bos;
} PRESETS[] = {
    {
        .names = {"gpt-2", "phi-2", "a.x-4.0", "mellum", "trillion"},
        .patterns = {GPT2_PATTERN},
    },
    {
        .names = {"smollm", "starcoder", "refact", "minerva-7b", "codeshell"},
        .patterns = {"\\p{N}", GPT2_PATTERN},
    },
    {
        .names = {"olmo", "mpt"},
        .patterns = {GPT2_PATTERN},
        .nfc = true,
    },
    {
        .names = {"falcon"},
        .patterns = {"[\\p{P}$+<=>^~|`]+", GPT2_PATTERN, "[0-9][0-9][0-9]"},
    },
    {
        /* No model's own: llama.cpp's name for what it did before files named a pre-tokenizer. */
        .names = {"default"},
        .patterns = {"[\\p{P}$+<=>^~|]+", GPT2_PATTERN, "\\p{N}+", "[0-9][0-9][0-9]"},
    },
    {
        .names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "midm-2.0"},
        .patterns = {GPT4_PATTERN("\\p{N}{1,3}")},
        .ignore_merges = true,
        .adds_bos = true,
    },
    {
        .names = {"smaug-bpe", "dbrx"},
        .patterns = {GPT4_PATTERN("\\p{N}{1,3}")},
    },
    {
        .names = {"qwen2", "deepseek-r1-qwen"},
        .patterns = {GPT4_PATTERN("\\p{N}")},
        .nfc = true,
    },
    {
        .names = {"megrez", "stablelm2"},
        .patterns = {GPT4_PATTERN("\\p{N}")},
    },
    {
        .names = {"qwen35"},
        .patterns = {CONTRACTION
                     "|" LEADER
                     "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
        .nfc = true,
    },
    {
        .names = {"seed-coder"},
        .patterns = {CONTRACTION "|" LEADER "\\p{L}+|\\p{N}|" SYMBOLS "|" SPACES},
    },
    {
        .names = {"tekken"},
        .patterns = {CASED_PATTERN("", "\\p{N}")},
        .ignore_merges = true,
        .adds_bos = true,
    },
    {
        .names = {"gpt-4o", "llama4"},
        .patterns = {CASED_PATTERN(CONTRACTION "?", "\\p{N}{1,3}")},
        .ignore_merges = true,
    },
    {
        .names = {"poro-chat"},
        .patterns = {BLOOM_PATTERN},
    },
    {
        .names = {"viking"},
        .patterns = {BLOOM_PATTERN, "\\p{N}"},
    },
    {
        .names = {"deepseek-coder"},
        .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, "\\p{N}"},
    },
    {
        /* The look-behind changes no match, and keeps a long run of spaces linear. */
        .names = {"deepseek-llm"},
        .patterns = {"[\\r\\n]", "\\s?[" DEEPSEEK_LETTERS "]+", DEEPSEEK_PUNCTUATION,
                     "(?<!\\s)\\s+$", DEEPSEEK_CJK, "\\p{N}+"},
    },
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */

static const struct preset *find_preset(const char *name) {
    for (size_t i = 0; i < sizeof PRESETS / sizeof *PRESETS; i++) {
        for (int k = 0; k < MAX_NAMES && PRESETS[i].names[k]; k++) {
            if (strcmp(PRESETS[i].names[k], name) == 0) {
                return &PRESETS[i];
            }
        }
    }
    return NULL;
}

bool pipeline_load_preset(struct tokenizer *tokenizer, const char *name, bool *adds_bos,
                          struct error *error) {
    const struct preset *preset = find_preset(name);
    if (!preset) {
        return error_set(error, "unsupported pre-tokenizer \"%s\" in tokenizer.ggml.pre", name);
    }
    *adds_bos = preset->adds_bos;
    tokenizer->bpe.ignore_merges = preset->ignore_merges;
    bool ok = !preset->nfc || normalizer_add(&tokenizer->normalizer, NORMALIZE_NFC, "", "", error);
    for (int i = 0; ok && i < MAX_PATTERNS && preset->patterns[i]; i++) {
        ok = pretokenizer_add_regex(&tokenizer->pretokenizer, preset->patterns[i], error);
    }
    return ok;
}
