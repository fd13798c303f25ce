/* The syntax tree. Expressions and statements are one type, so that a walk needs no case for each kind. */
#pragma once

#include "base/map.h"
#include "syntax/signature.h"

enum {
    MAX_SOURCE_BYTES = 16 << 20,
    MAX_NESTING = 100,        /* Of brackets, blocks and prefix operators. */
    MAX_SYNTAX_HEIGHT = 1000, /* A chain such as a + b + c is as high as it is long. */
    MAX_ERRORS = 20,
};

/* Each comment lists a kind's `parts`. Those in brackets may be NULL. */
typedef enum {
    SYNTAX_NAME,
    SYNTAX_NUMBER,
    SYNTAX_STRING,
    SYNTAX_NONE,
    SYNTAX_ELLIPSIS,
    SYNTAX_FORMAT,        /* piece... (an f-string) */
    SYNTAX_TUPLE,         /* item... */
    SYNTAX_LIST,          /* item... */
    SYNTAX_DICT,          /* pair... (each a TUPLE of a key and a value) */
    SYNTAX_STARRED,       /* collection */
    SYNTAX_KEYWORD,       /* value (`text` is the parameter) */
    SYNTAX_SLICE,         /* [start] [stop] [step] */
    SYNTAX_UNARY,         /* operand */
    SYNTAX_BINARY,        /* left right */
    SYNTAX_COMPARISON,    /* first link... */
    SYNTAX_LINK,          /* right */
    SYNTAX_NOT,           /* operand */
    SYNTAX_AND,           /* left right */
    SYNTAX_OR,            /* left right */
    SYNTAX_CONDITIONAL,   /* chosen condition otherwise */
    SYNTAX_CALL,          /* callee argument... */
    SYNTAX_SUBSCRIPT,     /* object item... */
    SYNTAX_ATTRIBUTE,     /* object (`text` is the attribute) */
    SYNTAX_GENERATOR,     /* element clause... */
    SYNTAX_LIST_BUILDER,  /* element clause... */
    SYNTAX_DICT_BUILDER,  /* pair clause... */
    SYNTAX_FOR_CLAUSE,    /* target collection */
    SYNTAX_FILTER_CLAUSE, /* condition */

    SYNTAX_BLOCK,   /* statement... */
    SYNTAX_EFFECT,  /* expression */
    SYNTAX_ASSIGN,  /* target value (with an operator for += and the like) */
    SYNTAX_DECLARE, /* name annotation */
    SYNTAX_IF,      /* condition block [block] */
    SYNTAX_FOR,     /* target collection block */
    SYNTAX_WHILE,   /* condition block */
    SYNTAX_BREAK,
    SYNTAX_CONTINUE,
    SYNTAX_ASSERT, /* condition [message] */
    SYNTAX_RETURN, /* [value] */
} SyntaxKind;

typedef enum { OPERATOR_ELEMENTWISE, OPERATOR_MATMUL, OPERATOR_IN, OPERATOR_IS } OperatorKind;

typedef struct {
    const char *text;
    int precedence;
    OperatorKind kind;
    Op op;
    bool is_reversed; /* `>` swaps the operands of `<`. `not in` and `is not` negate. */
} Operator;

typedef struct Syntax Syntax;
typedef LIST(const Syntax *) Syntaxes;

struct Syntax {
    SyntaxKind kind;
    Span span; /* Of an `if` or a loop, only the first line. */
    Syntaxes parts;
    int height;
    const char *text; /* NAME, STRING, KEYWORD, ATTRIBUTE */
    int slot;         /* NAME: its place among its function's `names`. */
    DType dtype;      /* NUMBER: BOOL, I64, F64, or U64 for an integer too large for I64. */
    Scalar value;
    const Operator *operator_used;
};

typedef struct {
    const char *text;
    int mentions;     /* How often the name appears, not counting declarations such as `x: [N]`. */
    bool is_assigned; /* A parameter, an annotation, a statement or a clause binds the name. */
} Name;

typedef struct {
    const Syntax *name, *annotation, *fallback;
} ParameterSyntax;

struct Function {
    Signature signature;
    const Module *module;
    LIST(ParameterSyntax) parameters;
    LIST(Name) names;
    const Syntax *body;
    const Syntax *gradient_of; /* The `f` of its @gradient(f). */
    const Function *gradient;
};

typedef struct {
    const Syntax *file, *name, *alias;
} Import;

typedef struct Global {
    const char *name;
    const Function *function;
    struct LazyFunction *lazy;     /* In a built-in module, this stands in place of `function`. */
    const struct Global *same_key; /* The next one in its entry of `by_name`. */
} Global;

struct Module {
    const Source *source;
    Sources files; /* Its own and all that it imports. For a built-in module, `source` is only a name. */
    LIST(Function *) functions, constants;
    LIST(Import) imports;
    LIST(const Global *) globals;
    Map by_name;
    const Module *library; /* NULL in the library itself. */
};

/* Fails at `span` if the file cannot be read. */
const Source *read_source(Context *context, Span span, const char *path);
/* Appends a source's functions and imports to the module. */
void parse_source(Context *context, const Source *source, Module *module);
/* The same for some whole lines of a built-in source. */
void parse_span(Context *context, Span span, Module *module);

static inline const Syntax *part(const Syntax *syntax, int n) {
    return syntax->parts.items[n];
}
