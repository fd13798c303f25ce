/* What the two halves of the recursive-descent parser share. */
#pragma once

#include "syntax/lexer.h"
#include "syntax/syntax.h"

typedef struct {
    Context *context;
    Arena *arena;
    const Token *token; /* The next one. */
    int nesting;
    bool is_in_loop;
    Module *module;
    LIST(const Token *) dotted; /* The first token of each constant whose name has dots, such as `math.pi = 3.14`. */
    Function *function;
    int *name_table; /* Open addressing: one more than a slot of the function's names, or 0. */
    int name_table_size;
} Parser;

bool next_is(const Parser *parser, const char *symbol);
bool take(Parser *parser, const char *symbol);
void expect(Parser *parser, const char *symbol);
_Noreturn void fail_expecting(Parser *parser, const char *expected);
void enter_nesting(Parser *parser);

/* A node that starts at the next token, or where `first`, its first part, does. */
Syntax *start_syntax(Parser *parser, SyntaxKind kind, const Syntax *first);
void add_part(Parser *parser, Syntax *syntax, const Syntax *part);
/* Ends it at the last token taken. */
Syntax *finish_syntax(Parser *parser, Syntax *syntax);

/* Whether these tokens are a name, perhaps with dots, and then `=`. */
bool starts_constant(const Token *token);
/* A name that is not a variable, and so has no slot. */
const Syntax *parse_label(Parser *parser);
/* A constant's name, which may have dots. */
Syntax *parse_dotted_word(Parser *parser);
const Syntax *parse_name(Parser *parser);
const Syntax *parse_expression(Parser *parser);
/* One expression, or several that make a tuple without parentheses. */
const Syntax *parse_expressions(Parser *parser);
/* The expression that a part of a string holds. */
const Syntax *parse_fragment(Parser *parser, Span span);
/* What stands between `for` and `in`. */
const Syntax *parse_loop_target(Parser *parser);
/* Checks that it can be assigned to, and notes the names that it binds. */
void mark_target(Parser *parser, const Syntax *target);
/* Takes an operator such as `+=`, or returns NULL. */
const Operator *take_augmented_operator(Parser *parser);
