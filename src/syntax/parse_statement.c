/* Statements, functions and imports. After an error, parsing goes on at the next statement. */
#include "syntax/parser.h"

#include <string.h>

static const struct {
    const char *keyword, *help;
} missing_statements[] = {
    {"def", "define the function at the top level"},
    {"import", "write `from file import name` at the top level"},
    {"from", "move the import to the top level"},
    {"raise", "use `assert`"},
    {"class", NULL},
    {"del", NULL},
    {"global", NULL},
    {"nonlocal", NULL},
    {"try", NULL},
    {"with", NULL},
};

static const char *const constant_types[] = {"int", "float", "bool", "str", "tuple", "list", "dict"};

static void expect_line_end(Parser *parser) {
    if (parser->token->kind != TOKEN_NEWLINE)
        fail_expecting(parser, "the end of the line");
    parser->token++;
}

/* Skips the line that starts here, and the blocks that belong to it. */
static void skip_statement(Parser *parser) {
    for (int depth = 0; parser->token->kind != TOKEN_END;) {
        TokenKind kind = parser->token++->kind;
        depth += (kind == TOKEN_INDENT) - (kind == TOKEN_DEDENT);
        bool continues = parser->token->kind == TOKEN_INDENT || next_is(parser, "elif") || next_is(parser, "else");
        if ((kind == TOKEN_NEWLINE || kind == TOKEN_DEDENT) && depth <= 0 && !continues)
            return;
    }
}

typedef struct {
    Parser *parser;
    void (*parse)(Parser *parser, Syntax *block);
    Syntax *block;
} Recovery;

static void run_recovery(Context *context, void *data) {
    (void)context;
    Recovery *recovery = data;
    recovery->parse(recovery->parser, recovery->block);
}

static void parse_or_skip(Parser *parser, void (*parse)(Parser *parser, Syntax *block), Syntax *block) {
    const Token *start = parser->token;
    int nesting = parser->nesting;
    bool is_in_loop = parser->is_in_loop;
    if (attempt(parser->context, run_recovery, &(Recovery){parser, parse, block}))
        return;
    if (parser->context->out_of_memory || parser->context->errors.count >= MAX_ERRORS)
        fail_again(parser->context);
    parser->token = start;
    parser->nesting = nesting;
    parser->is_in_loop = is_in_loop;
    parser->name_table_size = 0;
    skip_statement(parser);
}

/* A bare name in a shape binds a size. */
static const Syntax *parse_annotation(Parser *parser) {
    const Syntax *annotation = parser->token->kind == TOKEN_STRING ? parse_fragment(parser, parser->token++->contents)
                                                                   : parse_expression(parser);
    if (annotation->kind == SYNTAX_LIST || annotation->kind == SYNTAX_SUBSCRIPT)
        for (int n = annotation->kind == SYNTAX_SUBSCRIPT; n < annotation->parts.count; n++)
            if (part(annotation, n)->kind == SYNTAX_NAME)
                mark_target(parser, part(annotation, n));
    return annotation;
}

static const Syntax *parse_assignment(Parser *parser, const Syntax *target, const Operator *augmented) {
    if (augmented && target->kind != SYNTAX_NAME && target->kind != SYNTAX_SUBSCRIPT)
        fail(parser->context, target->span, "`%s=` needs one name or subscript on its left", augmented->text);
    mark_target(parser, target);
    Syntax *assignment = start_syntax(parser, SYNTAX_ASSIGN, target);
    assignment->operator_used = augmented;
    add_part(parser, assignment, parse_expressions(parser));
    if (next_is(parser, "="))
        fail_with_help(parser->context, parser->token->span, "write a statement for each target",
                       "a statement has only one `=`");
    return finish_syntax(parser, assignment);
}

static void parse_expression_statement(Parser *parser, Syntax *block) {
    const Syntax *first = parse_expressions(parser);
    if (first->kind == SYNTAX_NAME && take(parser, ":")) {
        Syntax *declaration = start_syntax(parser, SYNTAX_DECLARE, first);
        parser->function->names.items[first->slot].mentions--;
        add_part(parser, declaration, parse_annotation(parser));
        add_part(parser, block, finish_syntax(parser, declaration));
        if (take(parser, "="))
            add_part(parser, block, parse_assignment(parser, first, NULL));
        return;
    }
    const Operator *augmented = take_augmented_operator(parser);
    if (augmented || take(parser, "="))
        add_part(parser, block, parse_assignment(parser, first, augmented));
    else
        add_part(parser, block, start_syntax(parser, SYNTAX_EFFECT, first));
}

static void parse_simple_statement(Parser *parser, Syntax *block) {
    for (int n = 0; n < COUNT_OF(missing_statements); n++)
        if (next_is(parser, missing_statements[n].keyword))
            fail_with_help(parser->context, parser->token->span, missing_statements[n].help,
                           "a function cannot contain `%s`", missing_statements[n].keyword);
    if (next_is(parser, "return") || next_is(parser, "assert")) {
        Syntax *statement = start_syntax(parser, next_is(parser, "return") ? SYNTAX_RETURN : SYNTAX_ASSERT, NULL);
        parser->token++;
        if (statement->kind == SYNTAX_RETURN) {
            add_part(parser, statement, parser->token->kind == TOKEN_NEWLINE ? NULL : parse_expressions(parser));
        } else {
            add_part(parser, statement, parse_expression(parser));
            add_part(parser, statement, take(parser, ",") ? parse_expression(parser) : NULL);
        }
        add_part(parser, block, finish_syntax(parser, statement));
    } else if (next_is(parser, "break") || next_is(parser, "continue")) {
        if (!parser->is_in_loop)
            fail(parser->context, parser->token->span, "`%s` is outside a loop", parser->token->text);
        Syntax *statement = start_syntax(parser, next_is(parser, "break") ? SYNTAX_BREAK : SYNTAX_CONTINUE, NULL);
        parser->token++;
        add_part(parser, block, finish_syntax(parser, statement));
    } else if (!take(parser, "pass")) {
        parse_expression_statement(parser, block);
    }
}

static void parse_line(Parser *parser, Syntax *block) {
    do
        parse_simple_statement(parser, block);
    while (take(parser, ";") && parser->token->kind != TOKEN_NEWLINE);
    expect_line_end(parser);
}

static void parse_statement(Parser *parser, Syntax *block);

static const Syntax *parse_block(Parser *parser) {
    expect(parser, ":");
    Syntax *block = start_syntax(parser, SYNTAX_BLOCK, NULL);
    if (parser->token->kind != TOKEN_NEWLINE) {
        parse_line(parser, block);
        return block;
    }
    parser->token++;
    if (parser->token->kind != TOKEN_INDENT)
        fail_expecting(parser, "an indented block");
    enter_nesting(parser);
    for (parser->token++; parser->token->kind != TOKEN_DEDENT;)
        parse_or_skip(parser, parse_statement, block);
    parser->token++;
    parser->nesting--;
    return block;
}

static const Syntax *parse_if(Parser *parser) {
    Syntax *statement = start_syntax(parser, SYNTAX_IF, NULL);
    parser->token++;
    add_part(parser, statement, parse_expression(parser));
    finish_syntax(parser, statement);
    add_part(parser, statement, parse_block(parser));
    enter_nesting(parser);
    if (next_is(parser, "elif"))
        add_part(parser, statement, start_syntax(parser, SYNTAX_BLOCK, parse_if(parser)));
    else
        add_part(parser, statement, take(parser, "else") ? parse_block(parser) : NULL);
    parser->nesting--;
    return statement;
}

static const Syntax *parse_loop(Parser *parser) {
    Syntax *statement = start_syntax(parser, next_is(parser, "for") ? SYNTAX_FOR : SYNTAX_WHILE, NULL);
    parser->token++;
    if (statement->kind == SYNTAX_FOR)
        add_part(parser, statement, parse_loop_target(parser));
    add_part(parser, statement, statement->kind == SYNTAX_FOR ? parse_expressions(parser) : parse_expression(parser));
    finish_syntax(parser, statement);
    bool was_in_loop = parser->is_in_loop;
    parser->is_in_loop = true;
    add_part(parser, statement, parse_block(parser));
    parser->is_in_loop = was_in_loop;
    return statement;
}

static void parse_statement(Parser *parser, Syntax *block) {
    if (next_is(parser, "if"))
        add_part(parser, block, parse_if(parser));
    else if (next_is(parser, "for") || next_is(parser, "while"))
        add_part(parser, block, parse_loop(parser));
    else
        parse_line(parser, block);
}

static bool names_constant_type(const Syntax *annotation) {
    if (annotation->kind == SYNTAX_BINARY && annotation->operator_used->op == OP_OR)
        return names_constant_type(part(annotation, 0)) || names_constant_type(part(annotation, 1));
    for (int n = 0; annotation->kind == SYNTAX_NAME && n < COUNT_OF(constant_types); n++)
        if (strcmp(annotation->text, constant_types[n]) == 0)
            return true;
    return false;
}

static void parse_parameter(Parser *parser) {
    Function *function = parser->function;
    ParameterSyntax syntax = {.name = parse_name(parser)};
    FOR_EACH (earlier, function->parameters)
        if (earlier->name->slot == syntax.name->slot)
            fail(parser->context, syntax.name->span, "there are two parameters called `%s`", syntax.name->text);
    mark_target(parser, syntax.name);
    syntax.annotation = take(parser, ":") ? parse_annotation(parser) : NULL;
    syntax.fallback = take(parser, "=") ? parse_expression(parser) : NULL;
    PUSH(parser->arena, &function->parameters, syntax);
    PUSH(parser->arena, &function->signature.parameters,
         (Parameter){.name = syntax.name->text,
                     .span = syntax.name->span,
                     .has_default = syntax.fallback != NULL,
                     .is_constant = syntax.annotation && names_constant_type(syntax.annotation)});
}

static void parse_decorator(Parser *parser) {
    const Syntax *name = parse_label(parser);
    while (take(parser, "."))
        name = parse_label(parser);
    if (strcmp(name->text, "gradient") == 0) {
        expect(parser, "(");
        parser->function->gradient_of = parse_label(parser);
        expect(parser, ")");
    } else if (strcmp(name->text, "jit") != 0) {
        fail_with_help(parser->context, name->span, "the only decorator is @gradient(f)", "unknown decorator `%s`",
                       name->text);
    }
    expect_line_end(parser);
}

static void parse_function(Parser *parser) {
    Function *function = parser->function = NEW(parser->arena, Function);
    function->module = parser->module;
    parser->name_table_size = 0;
    while (take(parser, "@"))
        parse_decorator(parser);
    expect(parser, "def");
    const Syntax *name = parse_label(parser);
    function->signature.name = name->text;
    function->signature.span = name->span;
    for (expect(parser, "("); !take(parser, ")");) {
        parse_parameter(parser);
        if (!next_is(parser, ")") && !take(parser, ","))
            fail_expecting(parser, "`,` or `)`");
    }
    if (take(parser, "->"))
        parse_expression(parser);
    function->body = parse_block(parser);
    const Syntax *first = function->body->parts.count > 0 ? part(function->body, 0) : NULL;
    if (first && first->kind == SYNTAX_EFFECT && part(first, 0)->kind == SYNTAX_STRING)
        function->signature.docstring = part(first, 0)->text;
    PUSH(parser->arena, &parser->module->functions, function);
}

static void require_no_calls(Parser *parser, const Syntax *syntax) {
    if (syntax->kind == SYNTAX_CALL || (syntax->operator_used && syntax->operator_used->kind == OPERATOR_MATMUL))
        fail_with_help(parser->context, syntax->span, "write a function that returns it",
                       "a constant cannot make a call or a matrix product");
    FOR_EACH (inner, syntax->parts)
        if (*inner)
            require_no_calls(parser, *inner);
}

static void parse_constant(Parser *parser) {
    Function *constant = parser->function = NEW(parser->arena, Function);
    parser->name_table_size = 0;
    const Syntax *name = parse_dotted_word(parser);
    *constant = (Function){.signature = {.name = name->text, .span = name->span, .is_constant = true},
                           .module = parser->module};
    expect(parser, "=");
    constant->body = parse_expressions(parser);
    require_no_calls(parser, constant->body);
    expect_line_end(parser);
    PUSH(parser->arena, &parser->module->constants, constant);
}

static void parse_import(Parser *parser) {
    const Syntax *file = parse_label(parser);
    expect(parser, "import");
    bool has_parentheses = take(parser, "(");
    do {
        Import import = {.file = file, .name = parse_label(parser)};
        import.alias = take(parser, "as") ? parse_label(parser) : import.name;
        PUSH(parser->arena, &parser->module->imports, import);
    } while (take(parser, ",") && !next_is(parser, ")"));
    if (has_parentheses)
        expect(parser, ")");
    expect_line_end(parser);
}

static void parse_top_level(Parser *parser, Syntax *block) {
    (void)block;
    if (take(parser, "from")) {
        parse_import(parser);
    } else if (parser->token->kind == TOKEN_STRING) {
        parser->token++;
        expect_line_end(parser);
    } else if (next_is(parser, "def") || next_is(parser, "@")) {
        parse_function(parser);
    } else if (starts_constant(parser->token)) {
        parse_constant(parser);
    } else {
        fail_expecting(parser, "`def`, `NAME = value` or `from file import name`");
    }
}

static void parse_tokens(Context *context, Tokens tokens, Module *module) {
    Parser parser = {.context = context, .arena = &context->arena, .token = tokens.items, .module = module};
    int earlier_errors = context->errors.count;
    FOR_EACH (token, tokens) {
        bool starts_line = token == tokens.items || token[-1].kind == TOKEN_NEWLINE || token[-1].kind == TOKEN_DEDENT;
        if (starts_line && starts_constant(token) && token[1].text[0] == '.')
            PUSH(parser.arena, &parser.dotted, token);
    }
    while (parser.token->kind != TOKEN_END)
        parse_or_skip(&parser, parse_top_level, NULL);
    if (context->errors.count > earlier_errors)
        fail_again(context);
}

void parse_source(Context *context, const Source *source, Module *module) {
    parse_tokens(context, lex_source(context, source), module);
}

void parse_span(Context *context, Span span, Module *module) {
    parse_tokens(context, lex_lines(context, span), module);
}
