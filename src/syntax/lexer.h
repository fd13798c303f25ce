/* Python's tokens. Lines end in LF, CRLF or CR, and any non-ASCII character may be part of a name. */
#pragma once

#include "base/context.h"
#include "scalar/dtype.h"

typedef enum {
    TOKEN_END,
    TOKEN_NEWLINE,
    TOKEN_INDENT,
    TOKEN_DEDENT,
    TOKEN_NAME,
    TOKEN_SYMBOL, /* Punctuation, or a keyword. */
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_FORMAT, /* An f-string. */
} TokenKind;

typedef struct {
    TokenKind kind;
    DType dtype; /* NUMBER */
    Span span;
    const char *text; /* NAME, SYMBOL; and for a STRING, its value. */
    union {
        Span contents; /* STRING, FORMAT: what is between the quotes. */
        Scalar value;  /* NUMBER */
    };
} Token;

typedef LIST(Token) Tokens;

/* These lists finish with an END. */
Tokens lex_source(Context *context, const Source *source);
Tokens lex_lines(Context *context, Span span);
/* For an expression inside a string: lines and indentation mean nothing. */
Tokens lex_fragment(Context *context, Span span);

/* The text with its backslash escapes replaced. */
const char *unescape(Context *context, Span span);
