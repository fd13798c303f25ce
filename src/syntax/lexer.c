#include "syntax/lexer.h"

#include "syntax/syntax.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Context *context;
    const Source *source;
    int at, end;
    bool is_fragment;
    Tokens tokens;
    LIST(Span) indents, brackets;
} Lexer;

static const char keywords[][9] = {
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield",
};

bool is_keyword(const char *word) {
    for (int n = 0; n < COUNT_OF(keywords); n++)
        if (keywords[n][0] == word[0] && strcmp(keywords[n], word) == 0)
            return true;
    return false;
}

/* The commonest come first, and otherwise each comes before those that it starts with. */
static const char symbols[][4] = {
    ",",  "(",  ")",  "[",  "]",  ":",  "...", "**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=",
    ">=", "==", "!=", "->", "+=", "-=", "*=",  "/=",  "%=",  "@=",  "&=",  "|=", "^=", "+",  "-",  "*",
    "/",  "%",  "@",  "&",  "|",  "^",  "~",   "<",   ">",   "=",   "{",   "}",  ";",  ".",
};

static char peek(const Lexer *lexer, int ahead) {
    return lexer->at + ahead < lexer->end ? lexer->source->text[lexer->at + ahead] : '\0';
}

static Span span_from(const Lexer *lexer, int start) {
    return (Span){lexer->source, start, lexer->at};
}

static bool is_one_of(char c, const char *set) {
    while (*set && *set != c)
        set++;
    return *set;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_name_byte(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c) || (unsigned char)c >= 0x80;
}

static void add_token(Lexer *lexer, Token token) {
    PUSH(&lexer->context->arena, &lexer->tokens, token);
}

/* The length of the UTF-8 character at the cursor, or 0 if there is none. */
static int character_length(const Lexer *lexer) {
    unsigned char first = (unsigned char)peek(lexer, 0), second = (unsigned char)peek(lexer, 1);
    if (first < 0x80)
        return first != 0;
    bool is_overlong = first < 0xC2 || (first == 0xE0 && second < 0xA0) || (first == 0xF0 && second < 0x90);
    bool is_outside_unicode = (first == 0xED && second > 0x9F) || (first == 0xF4 && second > 0x8F) || first > 0xF4;
    int length = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    for (int n = 1; n < length; n++)
        if (((unsigned char)peek(lexer, n) & 0xC0) != 0x80)
            return 0;
    return is_overlong || is_outside_unicode ? 0 : length;
}

static void check_encoding(Lexer lexer) {
    for (int length; lexer.at < lexer.end; lexer.at += length) {
        length = character_length(&lexer);
        if (length > 0)
            continue;
        /* The error points into a copy of the source that ends before the bad byte, so that the quoted line is valid
         * UTF-8. */
        Source *valid = arena_copy(&lexer.context->arena, lexer.source, sizeof *valid);
        valid->length = (size_t)lexer.at;
        fail_with_help(lexer.context, (Span){valid, lexer.at, lexer.at}, "save the file as UTF-8",
                       "the byte 0x%02X is not UTF-8 text", (unsigned char)peek(&lexer, 0));
    }
}

static bool skip_line_break(Lexer *lexer) {
    if (!is_one_of(peek(lexer, 0), "\r\n"))
        return false;
    lexer->at += peek(lexer, 0) == '\r' && peek(lexer, 1) == '\n' ? 2 : 1;
    return true;
}

static void skip_spaces(Lexer *lexer) {
    while (is_one_of(peek(lexer, 0), " \t\f"))
        lexer->at++;
}

static void skip_comment(Lexer *lexer) {
    if (peek(lexer, 0) == '#')
        while (lexer->at < lexer->end && !is_one_of(peek(lexer, 0), "\r\n"))
            lexer->at++;
}

static bool starts_with(Span text, Span prefix) {
    int length = prefix.end - prefix.start;
    return length <= text.end - text.start &&
           memcmp(text.source->text + text.start, text.source->text + prefix.start, (size_t)length) == 0;
}

/* Indentation is compared as text, so a tab has no width and is never confused with spaces. */
static void lex_indentation(Lexer *lexer) {
    Span indent;
    do {
        int start = lexer->at;
        skip_spaces(lexer);
        indent = span_from(lexer, start);
        skip_comment(lexer);
    } while (skip_line_break(lexer));
    if (lexer->at == lexer->end)
        return;

    Span here = span_from(lexer, lexer->at);
    if (lexer->indents.count == 0)
        PUSH(&lexer->context->arena, &lexer->indents, indent);
    Span *open = &lexer->indents.items[lexer->indents.count - 1];
    if (starts_with(indent, *open) && !starts_with(*open, indent)) {
        PUSH(&lexer->context->arena, &lexer->indents, indent);
        add_token(lexer, (Token){.kind = TOKEN_INDENT, .span = here});
        return;
    }
    for (; !starts_with(indent, *open) && lexer->indents.count > 1; open--, lexer->indents.count--)
        add_token(lexer, (Token){.kind = TOKEN_DEDENT, .span = here});
    if (!starts_with(indent, *open) || !starts_with(*open, indent))
        fail_with_help(lexer->context, here, "indent the lines of a block with the same spaces or tabs",
                       "this line's indentation matches no enclosing block");
}

/* strtod reads the decimal point of the thread's locale, which belongs to the host program. */
static double read_real(Context *context, const char *digits, char **rest) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        fail(context, NOWHERE, "out of memory");
    locale_t before = uselocale(plain);
    double value = strtod(digits, rest);
    uselocale(before);
    freelocale(plain);
    return value;
}

static void lex_number(Lexer *lexer) {
    int start = lexer->at, base = 10;
    if (peek(lexer, 0) == '0')
        base = is_one_of(peek(lexer, 1), "xX")   ? 16
               : is_one_of(peek(lexer, 1), "oO") ? 8
               : is_one_of(peek(lexer, 1), "bB") ? 2
                                                 : 10;
    lexer->at += base == 10 ? 0 : 2;
    Text digits = {.arena = &lexer->context->arena};
    bool is_real = false;
    for (char c, last = '\0';; last = c, lexer->at++) {
        c = peek(lexer, 0);
        bool is_real_part = base == 10 && (is_one_of(c, "eE") || (c == '.' && !is_real) ||
                                           (is_one_of(c, "+-") && is_one_of(last, "eE")));
        if (!is_real_part && !is_name_byte(c))
            break;
        is_real |= is_real_part;
        if (c != '_')
            text_append(&digits, &c, 1);
    }

    Token token = {.kind = TOKEN_NUMBER, .span = span_from(lexer, start), .dtype = DTYPE_F64};
    char *rest;
    errno = 0;
    if (is_real) {
        token.value.real = read_real(lexer->context, text_string(&digits), &rest);
    } else {
        token.value.integer = (int64_t)strtoull(text_string(&digits), &rest, base);
        token.dtype = token.value.integer < 0 ? DTYPE_U64 : DTYPE_I64;
    }
    if (*rest || digits.length == 0)
        fail_with_help(lexer->context, token.span, "a product needs its `*`, as in 2*i", "`%.*s` is not a number",
                       lexer->at - start, lexer->source->text + start);
    if (!is_real && errno == ERANGE)
        fail(lexer->context, token.span, "this integer does not fit in 64 bits");
    add_token(lexer, token);
}

const char *unescape(Context *context, Span span) {
    static const char escapes[] = "ntr\\'\"", meanings[] = "\n\t\r\\'\"";
    Lexer lexer = {.source = span.source, .at = span.start, .end = span.end};
    Text text = {.arena = &context->arena};
    while (lexer.at < lexer.end) {
        char c = peek(&lexer, 0), next = peek(&lexer, 1);
        if (skip_line_break(&lexer)) {
            text_add(&text, "\n");
            continue;
        }
        lexer.at++;
        if (c == '\\' && skip_line_break(&lexer))
            continue;
        if (c == '\\' && is_one_of(next, escapes)) {
            c = meanings[strchr(escapes, next) - escapes];
            lexer.at++;
        }
        text_append(&text, &c, 1);
    }
    return text_string(&text);
}

static bool is_at_quotes(const Lexer *lexer, char quote, int count) {
    return peek(lexer, 0) == quote && (count == 1 || (peek(lexer, 1) == quote && peek(lexer, 2) == quote));
}

static void lex_string(Lexer *lexer) {
    int start = lexer->at;
    char prefix = is_one_of(peek(lexer, 0), "fr") ? lexer->source->text[lexer->at++] : '\0', quote = peek(lexer, 0);
    int quotes = is_at_quotes(lexer, quote, 3) ? 3 : 1;
    lexer->at += quotes;
    Span opening = span_from(lexer, start);
    while (!is_at_quotes(lexer, quote, quotes)) {
        if (lexer->at >= lexer->end || (quotes == 1 && is_one_of(peek(lexer, 0), "\r\n")))
            fail(lexer->context, opening, "this string is never closed");
        lexer->at += peek(lexer, 0) == '\\';
        if (!skip_line_break(lexer))
            lexer->at++;
    }
    Span contents = span_from(lexer, opening.end);
    lexer->at += quotes;
    const char *text = prefix == 'r' ? arena_string(&lexer->context->arena, lexer->source->text + contents.start,
                                                    (size_t)(contents.end - contents.start))
                                     : unescape(lexer->context, contents);
    add_token(lexer, (Token){.kind = prefix == 'f' ? TOKEN_FORMAT : TOKEN_STRING,
                             .span = span_from(lexer, start),
                             .text = text,
                             .contents = contents});
}

static void lex_name(Lexer *lexer) {
    int start = lexer->at;
    while (is_name_byte(peek(lexer, 0)))
        lexer->at++;
    Token token = {.kind = TOKEN_NAME, .span = span_from(lexer, start)};
    token.text = arena_string(&lexer->context->arena, lexer->source->text + start, (size_t)(lexer->at - start));
    if (is_keyword(token.text))
        token.kind = TOKEN_SYMBOL;
    add_token(lexer, token);
}

static void match_bracket(Lexer *lexer, Span span) {
    static const char openers[] = "([{", closers[] = ")]}";
    char bracket = lexer->source->text[span.start];
    if (is_one_of(bracket, openers))
        PUSH(&lexer->context->arena, &lexer->brackets, span);
    if (!is_one_of(bracket, closers))
        return;
    if (lexer->brackets.count == 0)
        fail(lexer->context, span, "this `%c` closes nothing", bracket);
    char opener = lexer->source->text[lexer->brackets.items[--lexer->brackets.count].start];
    if (opener != openers[strchr(closers, bracket) - closers])
        fail(lexer->context, span, "this `%c` does not match the `%c` before it", bracket, opener);
}

static void lex_symbol(Lexer *lexer) {
    int start = lexer->at;
    char first = peek(lexer, 0);
    for (int n = 0; n < COUNT_OF(symbols); n++) {
        if (symbols[n][0] != first)
            continue;
        int length = 0;
        while (symbols[n][length] && symbols[n][length] == peek(lexer, length))
            length++;
        if (symbols[n][length])
            continue;
        lexer->at += length;
        add_token(lexer, (Token){.kind = TOKEN_SYMBOL, .span = span_from(lexer, start), .text = symbols[n]});
        match_bracket(lexer, span_from(lexer, start));
        return;
    }
    char c = lexer->source->text[lexer->at++];
    if (c > ' ' && c <= '~')
        fail(lexer->context, span_from(lexer, start), "unexpected character `%c`", c);
    fail(lexer->context, span_from(lexer, start), "unexpected control character 0x%02X", c);
}

static void lex_token(Lexer *lexer) {
    char c = peek(lexer, 0), next = peek(lexer, 1);
    Span here = span_from(lexer, lexer->at);
    if (skip_line_break(lexer)) {
        if (lexer->brackets.count > 0 || lexer->is_fragment)
            return;
        add_token(lexer, (Token){.kind = TOKEN_NEWLINE, .span = here});
        lex_indentation(lexer);
    } else if (c == '\\' && is_one_of(next, "\r\n")) {
        lexer->at++;
        skip_line_break(lexer);
    } else if (is_digit(c) || (c == '.' && is_digit(next))) {
        lex_number(lexer);
    } else if (is_one_of(c, "'\"") || (is_one_of(c, "fr") && is_one_of(next, "'\""))) {
        lex_string(lexer);
    } else if (is_name_byte(c)) {
        lex_name(lexer);
    } else {
        lex_symbol(lexer);
    }
}

static Tokens lex_rest(Lexer *lexer) {
    for (skip_spaces(lexer); lexer->at < lexer->end; skip_spaces(lexer), skip_comment(lexer))
        lex_token(lexer);
    if (lexer->brackets.count > 0) {
        Span opener = lexer->brackets.items[lexer->brackets.count - 1];
        fail(lexer->context, opener, "this `%c` is never closed", lexer->source->text[opener.start]);
    }
    Span end = span_from(lexer, lexer->end);
    if (!lexer->is_fragment && lexer->tokens.count > 0 &&
        lexer->tokens.items[lexer->tokens.count - 1].kind != TOKEN_NEWLINE)
        add_token(lexer, (Token){.kind = TOKEN_NEWLINE, .span = end});
    for (int n = 1; n < lexer->indents.count; n++)
        add_token(lexer, (Token){.kind = TOKEN_DEDENT, .span = end});
    add_token(lexer, (Token){.kind = TOKEN_END, .span = end});
    return lexer->tokens;
}

Tokens lex_source(Context *context, const Source *source) {
    if (source->length > MAX_SOURCE_BYTES)
        fail(context, NOWHERE, "%s is too large: the limit is %d MiB", source->name, MAX_SOURCE_BYTES >> 20);
    check_encoding((Lexer){.context = context, .source = source, .end = (int)source->length});
    bool has_mark = source->length >= 3 && memcmp(source->text, "\xEF\xBB\xBF", 3) == 0;
    return lex_lines(context, (Span){source, has_mark ? 3 : 0, (int)source->length});
}

/* An estimate that is seldom too low: one for each word, and for each byte of punctuation. */
static int count_tokens(Span span) {
    int count = 8;
    bool was_in_word = false;
    for (const char *next = span.source->text + span.start; next < span.source->text + span.end; next++) {
        bool is_in_word = is_name_byte(*next);
        count += is_in_word ? !was_in_word : *next != ' ';
        was_in_word = is_in_word;
    }
    return count;
}

Tokens lex_lines(Context *context, Span span) {
    Lexer lexer = {.context = context, .source = span.source, .at = span.start, .end = span.end};
    lexer.tokens.capacity = count_tokens(span);
    lexer.tokens.items = NEW_ARRAY(&context->arena, Token, lexer.tokens.capacity);
    lex_indentation(&lexer);
    return lex_rest(&lexer);
}

Tokens lex_fragment(Context *context, Span span) {
    Lexer lexer = {.context = context, .source = span.source, .at = span.start, .end = span.end, .is_fragment = true};
    return lex_rest(&lexer);
}
