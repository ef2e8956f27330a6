/* Unicode as the `tokenizers` package sees it, whichever version our libraries know.
 *
 * Its patterns class characters by Unicode 16 and its NFC is that of Unicode 9. A model was trained
 * on those results, so they are the right ones. All text here is valid UTF-8. */
#ifndef SLUICE_ENGINE_TEXT_UNICODE_H
#define SLUICE_ENGINE_TEXT_UNICODE_H

#include "engine/base/buffer.h"

bool unicode_is_space(int32_t code);
bool unicode_is_word(int32_t code);

/* A copy of the text in which each character that PCRE2 may put in the wrong class is swapped for
 * an old one of the right class and the same width. NULL if there is none; else the caller frees.
 */
char *unicode_with_stand_ins(const char *text, size_t length);

/* Finds the first stretch at or after *start that NFC might change, and that it changes without
 * regard to the text around. Returns its length, or 0 if there is none. */
size_t unicode_nfc_find(const char *text, size_t length, size_t *start);

/* Appends the NFC of such a stretch, in O(n log n) time. */
void unicode_nfc_append(struct buffer *result, const char *stretch, size_t length);

#endif
