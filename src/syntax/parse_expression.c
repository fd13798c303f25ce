/* Python's expression grammar, with binary operators by precedence climbing. */
#include "syntax/parser.h"

#include "base/diagnostic.h"

#include <string.h>

enum { PRECEDENCE_COMPARISON = 1, PRECEDENCE_LOWEST_BINARY, PRECEDENCE_PREFIX = 8, PRECEDENCE_POWER };

static const Operator operators[] = {
    {"<", 1, OPERATOR_ELEMENTWISE, OP_LESS, false},
    {"<=", 1, OPERATOR_ELEMENTWISE, OP_LESS_EQUAL, false},
    {">", 1, OPERATOR_ELEMENTWISE, OP_LESS, true},
    {">=", 1, OPERATOR_ELEMENTWISE, OP_LESS_EQUAL, true},
    {"==", 1, OPERATOR_ELEMENTWISE, OP_EQUAL, false},
    {"!=", 1, OPERATOR_ELEMENTWISE, OP_NOT_EQUAL, false},
    {"in", 1, OPERATOR_IN, OP_NONE, false},
    {"not", 1, OPERATOR_IN, OP_NONE, true},
    {"is", 1, OPERATOR_IS, OP_NONE, false},
    {"is not", 1, OPERATOR_IS, OP_NONE, true},
    {"|", 2, OPERATOR_ELEMENTWISE, OP_OR, false},
    {"^", 3, OPERATOR_ELEMENTWISE, OP_XOR, false},
    {"&", 4, OPERATOR_ELEMENTWISE, OP_AND, false},
    {"<<", 5, OPERATOR_ELEMENTWISE, OP_SHIFT_LEFT, false},
    {">>", 5, OPERATOR_ELEMENTWISE, OP_SHIFT_RIGHT, false},
    {"+", 6, OPERATOR_ELEMENTWISE, OP_ADD, false},
    {"-", 6, OPERATOR_ELEMENTWISE, OP_SUBTRACT, false},
    {"*", 7, OPERATOR_ELEMENTWISE, OP_MULTIPLY, false},
    {"/", 7, OPERATOR_ELEMENTWISE, OP_DIVIDE, false},
    {"//", 7, OPERATOR_ELEMENTWISE, OP_FLOOR_DIVIDE, false},
    {"%", 7, OPERATOR_ELEMENTWISE, OP_MODULO, false},
    {"@", 7, OPERATOR_MATMUL, OP_NONE, false},
    {"-", PRECEDENCE_PREFIX, OPERATOR_ELEMENTWISE, OP_NEGATE, false},
    {"+", PRECEDENCE_PREFIX, OPERATOR_ELEMENTWISE, OP_NONE, false},
    {"~", PRECEDENCE_PREFIX, OPERATOR_ELEMENTWISE, OP_NOT, false},
    {"**", PRECEDENCE_POWER, OPERATOR_ELEMENTWISE, OP_POWER, false},
};

bool next_is(const Parser *parser, const char *symbol) {
    const Token *token = parser->token;
    return token->kind == TOKEN_SYMBOL && token->text[0] == symbol[0] && strcmp(token->text, symbol) == 0;
}

bool take(Parser *parser, const char *symbol) {
    bool found = next_is(parser, symbol);
    parser->token += found;
    return found;
}

void fail_expecting(Parser *parser, const char *expected) {
    static const char *const descriptions[] = {
        [TOKEN_END] = "the end of the text", [TOKEN_NEWLINE] = "the end of the line",
        [TOKEN_INDENT] = "an indented line", [TOKEN_DEDENT] = "the end of the block",
        [TOKEN_STRING] = "a string",         [TOKEN_FORMAT] = "a string",
    };
    const Token *token = parser->token;
    const char *found = descriptions[token->kind];
    fail(parser->context, token->span, "expected %s, but found %s", expected,
         found ? found : format_string(parser->arena, "`%s`", span_text(parser->arena, token->span)));
}

void expect(Parser *parser, const char *symbol) {
    if (!take(parser, symbol))
        fail_expecting(parser, format_string(parser->arena, "`%s`", symbol));
}

void enter_nesting(Parser *parser) {
    if (++parser->nesting > MAX_NESTING)
        fail_with_help(parser->context, parser->token->span, "give an inner part a name of its own",
                       "this is nested more than %d deep", MAX_NESTING);
}

Syntax *start_syntax(Parser *parser, SyntaxKind kind, const Syntax *first) {
    Syntax *syntax = NEW(parser->arena, Syntax);
    syntax->kind = kind;
    syntax->span = first ? first->span : parser->token->span;
    if (first)
        add_part(parser, syntax, first);
    return syntax;
}

void add_part(Parser *parser, Syntax *syntax, const Syntax *part) {
    PUSH(parser->arena, &syntax->parts, part);
    if (part && part->height >= syntax->height)
        syntax->height = part->height + 1;
    if (syntax->height > MAX_SYNTAX_HEIGHT)
        fail_with_help(parser->context, syntax->span, "split it into several statements",
                       "this is a chain of more than %d operations", MAX_SYNTAX_HEIGHT);
}

Syntax *finish_syntax(Parser *parser, Syntax *syntax) {
    syntax->span.end = parser->token[-1].span.end;
    return syntax;
}

static Syntax *finish_with(Parser *parser, Syntax *syntax, const Syntax *last) {
    add_part(parser, syntax, last);
    return finish_syntax(parser, syntax);
}

static int *name_entry(const Parser *parser, const char *text) {
    size_t hash = 0;
    for (const char *c = text; *c; c++)
        hash = hash * 1021 + (unsigned char)*c;
    for (;; hash++) {
        int *entry = &parser->name_table[hash % (size_t)parser->name_table_size];
        if (!*entry || strcmp(parser->function->names.items[*entry - 1].text, text) == 0)
            return entry;
    }
}

static int slot_of(Parser *parser, const char *text) {
    Function *function = parser->function;
    if (2 * function->names.count >= parser->name_table_size) {
        parser->name_table_size = 8 * function->names.count + 61;
        parser->name_table = NEW_ARRAY(parser->arena, int, parser->name_table_size);
        for (int slot = 0; slot < function->names.count; slot++)
            *name_entry(parser, function->names.items[slot].text) = slot + 1;
    }
    int *entry = name_entry(parser, text);
    if (!*entry) {
        PUSH(parser->arena, &function->names, (Name){.text = text});
        *entry = function->names.count;
    }
    return *entry - 1;
}

static Syntax *parse_word(Parser *parser) {
    if (parser->token->kind != TOKEN_NAME)
        fail_expecting(parser, "a name");
    Syntax *name = start_syntax(parser, SYNTAX_NAME, NULL);
    name->text = parser->token++->text;
    return name;
}

const Syntax *parse_label(Parser *parser) {
    return parse_word(parser);
}

static bool is_symbol(const Token *token, const char *symbol) {
    return token->kind == TOKEN_SYMBOL && strcmp(token->text, symbol) == 0;
}

bool starts_constant(const Token *token) {
    while (token->kind == TOKEN_NAME && is_symbol(token + 1, "."))
        token += 2;
    return token->kind == TOKEN_NAME && is_symbol(token + 1, "=");
}

/* The number of tokens in the constant's name, if the next ones repeat that name; or else 0. */
static int match_constant(const Parser *parser, const Token *constant) {
    int count = 0;
    for (; !is_symbol(constant + count, "="); count++)
        if (parser->token[count].kind != constant[count].kind ||
            strcmp(parser->token[count].text, constant[count].text) != 0)
            return 0;
    return count;
}

Syntax *parse_dotted_word(Parser *parser) {
    int longest = 1;
    FOR_EACH (constant, parser->dotted) {
        int count = match_constant(parser, *constant);
        longest = count > longest ? count : longest;
    }
    Syntax *name = parse_word(parser);
    for (int n = 1; n < longest; n++)
        name->text = format_string(parser->arena, "%s%s", name->text, parser->token++->text);
    return finish_syntax(parser, name);
}

const Syntax *parse_name(Parser *parser) {
    Syntax *name = parse_dotted_word(parser);
    name->slot = slot_of(parser, name->text);
    parser->function->names.items[name->slot].mentions++;
    return name;
}

static const Operator *find_operator(const char *text, size_t length, int lowest, int highest) {
    for (const Operator *entry = operators; entry < operators + COUNT_OF(operators); entry++)
        if (entry->precedence >= lowest && entry->precedence <= highest && entry->text[0] == text[0] &&
            strlen(entry->text) == length && memcmp(entry->text, text, length) == 0)
            return entry;
    return NULL;
}

static const Operator *take_operator(Parser *parser, int lowest, int highest) {
    /* Most symbols close or separate something. */
    if (parser->token->kind != TOKEN_SYMBOL || strchr(",)]:", parser->token->text[0]))
        return NULL;
    const Operator *found = find_operator(parser->token->text, strlen(parser->token->text), lowest, highest);
    parser->token += found != NULL;
    return found;
}

const Operator *take_augmented_operator(Parser *parser) {
    size_t length = parser->token->kind == TOKEN_SYMBOL ? strlen(parser->token->text) : 0;
    if (length < 2 || parser->token->text[length - 1] != '=')
        return NULL;
    const Operator *found = find_operator(parser->token->text, length - 1, PRECEDENCE_LOWEST_BINARY, PRECEDENCE_POWER);
    parser->token += found != NULL;
    return found;
}

static const Syntax *parse_binary(Parser *parser, int lowest);
static const Syntax *parse_or(Parser *parser);

static const Syntax *parse_starred_or(Parser *parser, const Syntax *(*parse_plain)(Parser *)) {
    if (!next_is(parser, "*"))
        return parse_plain(parser);
    Syntax *starred = start_syntax(parser, SYNTAX_STARRED, NULL);
    parser->token++;
    return finish_with(parser, starred, parse_plain(parser));
}

static const Syntax *parse_item(Parser *parser) {
    return parse_starred_or(parser, parse_expression);
}

static const Syntax *parse_bare_tuple(Parser *parser, const Syntax *(*parse_one)(Parser *)) {
    const Syntax *first = parse_starred_or(parser, parse_one);
    if (!next_is(parser, ","))
        return first;
    Syntax *tuple = start_syntax(parser, SYNTAX_TUPLE, first);
    while (take(parser, ",") && parser->token->kind != TOKEN_NEWLINE && !next_is(parser, "=") && !next_is(parser, "in"))
        add_part(parser, tuple, parse_starred_or(parser, parse_one));
    return finish_syntax(parser, tuple);
}

const Syntax *parse_expressions(Parser *parser) {
    return parse_bare_tuple(parser, parse_expression);
}

static const Syntax *parse_operand(Parser *parser) {
    return parse_binary(parser, PRECEDENCE_LOWEST_BINARY);
}

static void mark_names(Parser *parser, const Syntax *target, bool allows_subscripts) {
    bool is_collection = target->kind == SYNTAX_TUPLE || target->kind == SYNTAX_LIST;
    bool is_written = target->kind == SYNTAX_SUBSCRIPT && allows_subscripts;
    const Syntax *name = is_written ? part(target, 0) : target;
    if (name->kind == SYNTAX_NAME)
        parser->function->names.items[name->slot].is_assigned = true;
    else if (!is_written && !is_collection)
        fail(parser->context, target->span, "cannot assign to `%s`", span_text(parser->arena, target->span));
    for (int n = 0, stars = 0; is_collection && n < target->parts.count; n++) {
        const Syntax *item = part(target, n);
        bool is_rest = item->kind == SYNTAX_STARRED && stars++ == 0;
        mark_names(parser, is_rest ? part(item, 0) : item, allows_subscripts && !is_rest);
    }
}

void mark_target(Parser *parser, const Syntax *target) {
    mark_names(parser, target, true);
}

const Syntax *parse_loop_target(Parser *parser) {
    const Syntax *target = parse_bare_tuple(parser, parse_operand);
    mark_names(parser, target, false);
    expect(parser, "in");
    return target;
}

static void parse_clauses(Parser *parser, Syntax *builder) {
    int nesting = parser->nesting;
    while (next_is(parser, "for") || next_is(parser, "if")) {
        enter_nesting(parser);
        Syntax *clause = start_syntax(parser, next_is(parser, "if") ? SYNTAX_FILTER_CLAUSE : SYNTAX_FOR_CLAUSE, NULL);
        parser->token++;
        if (clause->kind == SYNTAX_FOR_CLAUSE)
            add_part(parser, clause, parse_loop_target(parser));
        add_part(parser, builder, finish_with(parser, clause, parse_or(parser)));
    }
    parser->nesting = nesting;
}

static const Syntax *parse_pair(Parser *parser) {
    Syntax *pair = start_syntax(parser, SYNTAX_TUPLE, parse_expression(parser));
    expect(parser, ":");
    return finish_with(parser, pair, parse_expression(parser));
}

static void expect_comma_or(Parser *parser, const char *closer) {
    if (!next_is(parser, closer) && !take(parser, ","))
        fail_expecting(parser, format_string(parser->arena, "`,` or `%s`", closer));
}

/* Anything in brackets: a display of `kind`, or a comprehension. */
static const Syntax *parse_display(Parser *parser, SyntaxKind kind, SyntaxKind builder_kind, const char *closer) {
    Syntax *display = start_syntax(parser, kind, NULL);
    parser->token++;
    while (!take(parser, closer)) {
        add_part(parser, display, kind == SYNTAX_DICT ? parse_pair(parser) : parse_item(parser));
        bool is_alone = display->parts.count == 1 && part(display, 0)->kind != SYNTAX_STARRED;
        if (is_alone && kind == SYNTAX_TUPLE && take(parser, closer)) {
            Syntax *inner = arena_copy(parser->arena, part(display, 0), sizeof *inner);
            if (inner->kind != SYNTAX_NAME)
                inner->span = finish_syntax(parser, display)->span;
            return inner;
        }
        if (is_alone && next_is(parser, "for")) {
            display->kind = builder_kind;
            parse_clauses(parser, display);
            expect(parser, closer);
            break;
        }
        expect_comma_or(parser, closer);
    }
    return finish_syntax(parser, display);
}

const Syntax *parse_fragment(Parser *parser, Span span) {
    const Token *resume = parser->token;
    Parser inner = *parser;
    inner.token = lex_fragment(parser->context, span).items;
    const Syntax *syntax = parse_expression(&inner);
    if (inner.token->kind != TOKEN_END)
        fail_expecting(&inner, "the end of the expression");
    *parser = inner;
    parser->token = resume;
    return syntax;
}

static void add_text(Parser *parser, Syntax *format, Span span) {
    Syntax *piece = start_syntax(parser, SYNTAX_STRING, NULL);
    piece->text = unescape(parser->context, span);
    add_part(parser, format, piece);
}

static void add_format_pieces(Parser *parser, Syntax *format, Span rest) {
    const char *text = rest.source->text;
    for (int at = rest.start; at < rest.end; at++) {
        if (text[at] != '{' && text[at] != '}')
            continue;
        bool is_doubled = at + 1 < rest.end && text[at + 1] == text[at];
        add_text(parser, format, (Span){rest.source, rest.start, at + is_doubled});
        const char *closer = is_doubled ? text + at + 1 : memchr(text + at, '}', (size_t)(rest.end - at));
        if (!closer || closer == text + at)
            fail(parser->context, (Span){rest.source, at, at + 1}, "this brace has no partner");
        if (!is_doubled)
            add_part(parser, format, parse_fragment(parser, (Span){rest.source, at + 1, (int)(closer - text)}));
        at = (int)(closer - text);
        rest.start = at + 1;
    }
    add_text(parser, format, rest);
}

/* Neighbouring strings join into one, as in Python: "a" "b" is "ab". */
static const Syntax *parse_strings(Parser *parser) {
    Syntax *string = start_syntax(parser, SYNTAX_STRING, NULL);
    Text joined = {.arena = parser->arena};
    for (; parser->token->kind == TOKEN_STRING || parser->token->kind == TOKEN_FORMAT; parser->token++) {
        text_add(&joined, parser->token->text);
        if (parser->token->kind == TOKEN_FORMAT) {
            string->kind = SYNTAX_FORMAT;
            add_format_pieces(parser, string, parser->token->contents);
        } else {
            Syntax *piece = start_syntax(parser, SYNTAX_STRING, NULL);
            piece->text = parser->token->text;
            add_part(parser, string, piece);
        }
    }
    string->text = text_string(&joined);
    return finish_syntax(parser, string);
}

static const Syntax *parse_atom(Parser *parser) {
    const Token *token = parser->token;
    if (token->kind == TOKEN_NAME)
        return parse_name(parser);
    if (token->kind == TOKEN_STRING || token->kind == TOKEN_FORMAT)
        return parse_strings(parser);
    if (next_is(parser, "("))
        return parse_display(parser, SYNTAX_TUPLE, SYNTAX_GENERATOR, ")");
    if (next_is(parser, "["))
        return parse_display(parser, SYNTAX_LIST, SYNTAX_LIST_BUILDER, "]");
    if (next_is(parser, "{"))
        return parse_display(parser, SYNTAX_DICT, SYNTAX_DICT_BUILDER, "}");

    Syntax *literal = start_syntax(parser, SYNTAX_NUMBER, NULL);
    if (token->kind == TOKEN_NUMBER) {
        literal->dtype = token->dtype;
        literal->value = token->value;
    } else if (next_is(parser, "True") || next_is(parser, "False")) {
        literal->dtype = DTYPE_BOOL;
        literal->value.integer = next_is(parser, "True");
    } else if (next_is(parser, "None") || next_is(parser, "...")) {
        literal->kind = next_is(parser, "None") ? SYNTAX_NONE : SYNTAX_ELLIPSIS;
    } else if (next_is(parser, "lambda")) {
        fail_with_help(parser->context, token->span, "define the function at the top level, and pass its name",
                       "a function cannot contain `lambda`");
    } else {
        fail_expecting(parser, "an expression");
    }
    parser->token++;
    return literal;
}

static const Syntax *parse_argument(Parser *parser, const Syntax *previous) {
    if (parser->token->kind == TOKEN_NAME && parser->token[1].kind == TOKEN_SYMBOL &&
        strcmp(parser->token[1].text, "=") == 0) {
        Syntax *keyword = start_syntax(parser, SYNTAX_KEYWORD, NULL);
        keyword->text = parser->token->text;
        parser->token += 2;
        return finish_with(parser, keyword, parse_expression(parser));
    }
    const Syntax *argument = parse_item(parser);
    if (previous->kind == SYNTAX_KEYWORD)
        fail(parser->context, argument->span, "an argument without a name cannot follow one with a name");
    if (!next_is(parser, "for"))
        return argument;
    Syntax *generator = start_syntax(parser, SYNTAX_GENERATOR, argument);
    parse_clauses(parser, generator);
    return finish_syntax(parser, generator);
}

static const Syntax *parse_slice_bound(Parser *parser) {
    return next_is(parser, ":") || next_is(parser, ",") || next_is(parser, "]") ? NULL : parse_expression(parser);
}

static const Syntax *parse_subscript_item(Parser *parser) {
    const Syntax *start = next_is(parser, ":") ? NULL : parse_item(parser);
    if (!next_is(parser, ":"))
        return start;
    Syntax *slice = start_syntax(parser, SYNTAX_SLICE, start);
    if (!start)
        add_part(parser, slice, NULL);
    parser->token++;
    add_part(parser, slice, parse_slice_bound(parser));
    return finish_with(parser, slice, take(parser, ":") ? parse_slice_bound(parser) : NULL);
}

static const Syntax *parse_postfix(Parser *parser) {
    for (const Syntax *object = parse_atom(parser);;) {
        Syntax *outer;
        if (take(parser, ".")) {
            outer = start_syntax(parser, SYNTAX_ATTRIBUTE, object);
            outer->text = parse_label(parser)->text;
        } else if (take(parser, "(")) {
            for (outer = start_syntax(parser, SYNTAX_CALL, object); !take(parser, ")"); expect_comma_or(parser, ")"))
                add_part(parser, outer, parse_argument(parser, part(outer, outer->parts.count - 1)));
        } else if (take(parser, "[")) {
            for (outer = start_syntax(parser, SYNTAX_SUBSCRIPT, object); !take(parser, "]");
                 expect_comma_or(parser, "]"))
                add_part(parser, outer, parse_subscript_item(parser));
        } else {
            return object;
        }
        object = finish_syntax(parser, outer);
    }
}

static const Syntax *parse_prefixed(Parser *parser) {
    enter_nesting(parser);
    Span start = parser->token->span;
    const Operator *prefix = take_operator(parser, PRECEDENCE_PREFIX, PRECEDENCE_PREFIX);
    const Syntax *result = prefix ? NULL : parse_postfix(parser);
    const Operator *found = prefix ? prefix : take_operator(parser, PRECEDENCE_POWER, PRECEDENCE_POWER);
    if (found) {
        Syntax *operation = start_syntax(parser, prefix ? SYNTAX_UNARY : SYNTAX_BINARY, result);
        operation->span = start;
        operation->operator_used = found;
        result = finish_with(parser, operation, parse_prefixed(parser));
    }
    parser->nesting--;
    return result;
}

static const Syntax *parse_binary(Parser *parser, int lowest) {
    const Syntax *left = parse_prefixed(parser);
    for (const Operator *found; (found = take_operator(parser, lowest, PRECEDENCE_PREFIX - 1));) {
        Syntax *binary = start_syntax(parser, SYNTAX_BINARY, left);
        binary->operator_used = found;
        left = finish_with(parser, binary, parse_binary(parser, found->precedence + 1));
    }
    return left;
}

static const Syntax *parse_comparison(Parser *parser) {
    const Syntax *first = parse_operand(parser);
    Syntax *chain = NULL;
    for (const Operator *found; (found = take_operator(parser, PRECEDENCE_COMPARISON, PRECEDENCE_COMPARISON));) {
        if (found->kind == OPERATOR_IN && found->is_reversed)
            expect(parser, "in");
        if (found->kind == OPERATOR_IS && take(parser, "not"))
            found++;
        chain = chain ? chain : start_syntax(parser, SYNTAX_COMPARISON, first);
        Syntax *link = start_syntax(parser, SYNTAX_LINK, parse_operand(parser));
        link->operator_used = found;
        finish_with(parser, chain, link);
    }
    return chain ? chain : first;
}

static const Syntax *parse_not(Parser *parser) {
    if (!next_is(parser, "not"))
        return parse_comparison(parser);
    Syntax *negation = start_syntax(parser, SYNTAX_NOT, NULL);
    parser->token++;
    enter_nesting(parser);
    finish_with(parser, negation, parse_not(parser));
    parser->nesting--;
    return negation;
}

static const Syntax *parse_and(Parser *parser) {
    const Syntax *left = parse_not(parser);
    while (take(parser, "and"))
        left = finish_with(parser, start_syntax(parser, SYNTAX_AND, left), parse_not(parser));
    return left;
}

static const Syntax *parse_or(Parser *parser) {
    const Syntax *left = parse_and(parser);
    while (take(parser, "or"))
        left = finish_with(parser, start_syntax(parser, SYNTAX_OR, left), parse_and(parser));
    return left;
}

const Syntax *parse_expression(Parser *parser) {
    const Syntax *chosen = parse_or(parser);
    if (!take(parser, "if"))
        return chosen;
    Syntax *conditional = start_syntax(parser, SYNTAX_CONDITIONAL, chosen);
    add_part(parser, conditional, parse_or(parser));
    expect(parser, "else");
    enter_nesting(parser);
    finish_with(parser, conditional, parse_expression(parser));
    parser->nesting--;
    return conditional;
}
