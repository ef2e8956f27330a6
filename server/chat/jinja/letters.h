/* Python's view of Unicode characters: their classes and their case. */
#ifndef SLUICE_SERVER_CHAT_JINJA_LETTERS_H
#define SLUICE_SERVER_CHAT_JINJA_LETTERS_H

#include "server/chat/jinja/text.h"

bool letter_is_space(int32_t character);
bool letter_is_line_break(int32_t character);
bool letter_is_printable(int32_t character);
bool letter_is_alphabetic(int32_t character);
bool letter_is_alphanumeric(int32_t character);
bool letter_is_decimal(int32_t character);

enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_TITLE,
    CASE_CAPITALIZED,
};

struct text letters_convert(struct run *run, struct text text, enum letter_case wanted);

/* islower() or isupper(). */
bool letters_have_case(struct run *run, struct text text, enum letter_case wanted);

#endif
