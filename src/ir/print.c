#include "ir/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    BINDS_CHOICE,
    BINDS_OR,
    BINDS_AND,
    BINDS_NOT,
    BINDS_COMPARISON,
    BINDS_SUM,
    BINDS_PRODUCT,
    BINDS_SIGN,
    BINDS_ATOM,
} PrintedName;

typedef struct {
    const char *symbol;
    PrintedName binding;
} Infix;

static const Infix infixes[OP_COUNT] = {
    [OP_ADD] = {"+", BINDS_SUM},
    [OP_SUBTRACT] = {"-", BINDS_SUM},
    [OP_MULTIPLY] = {"*", BINDS_PRODUCT},
    [OP_DIVIDE] = {"/", BINDS_PRODUCT},
    [OP_FLOOR_DIVIDE] = {"//", BINDS_PRODUCT},
    [OP_MODULO] = {"%", BINDS_PRODUCT},
    [OP_EQUAL] = {"==", BINDS_COMPARISON},
    [OP_NOT_EQUAL] = {"!=", BINDS_COMPARISON},
    [OP_LESS] = {"<", BINDS_COMPARISON},
    [OP_LESS_EQUAL] = {"<=", BINDS_COMPARISON},
    [OP_AND] = {"and", BINDS_AND},
    [OP_OR] = {"or", BINDS_OR},
};

static const char *const reduction_names[OP_COUNT] = {
    [OP_ADD] = "sum",     [OP_MULTIPLY] = "prod", [OP_MINIMUM] = "min",
    [OP_MAXIMUM] = "max", [OP_AND] = "all",       [OP_OR] = "any",
};

/* A shared subexpression with more operations than this gets a label. */
enum { LARGEST_REPEATED = 4 };

typedef struct {
    int uses, size, label;
} Sharing;

typedef struct {
    Text *text;
    bool numbers_tensors;
    Exprs scope; /* The variables in sight, outermost first. */
    Map sharing; /* Of the expression being printed. */
    int label_count;
} Printer;

static void print_operand(Printer *printer, const Expr *x, PrintedName outer);

static const Sharing *count_uses(Printer *printer, const Expr *x) {
    Sharing *sharing = map_get(&printer->sharing, x);
    if (!sharing) {
        sharing = NEW(printer->text->arena, Sharing);
        map_put(&printer->sharing, x, sharing);
        if (x->op != OP_LOAD && x->operands.count)
            sharing->size = 1;
        FOR_EACH (operand, x->operands) {
            int size = count_uses(printer, *operand)->size;
            if (x->op != OP_LOAD && sharing->size <= LARGEST_REPEATED)
                sharing->size += size;
        }
    }
    sharing->uses++;
    return sharing;
}

static void print_whole(Printer *printer, const Expr *x) {
    printer->sharing = (Map){.arena = printer->text->arena};
    count_uses(printer, x);
    print_operand(printer, x, BINDS_CHOICE);
}

static void print_list(Printer *printer, Exprs list, bool whole) {
    for (int n = 0; n < list.count; n++) {
        text_add(printer->text, n ? ", " : "");
        if (whole)
            print_whole(printer, list.items[n]);
        else
            print_operand(printer, list.items[n], BINDS_CHOICE);
    }
}

static void print_tensor(Printer *printer, const Tensor *tensor) {
    text_add(printer->text, tensor->name ? tensor->name : "t");
    if (printer->numbers_tensors)
        text_format(printer->text, ".%d", tensor->id);
}

static void print_variable(Printer *printer, const Expr *variable) {
    text_add(printer->text, variable->name);
    int position = exprs_find(printer->scope, variable);
    for (int n = 0; n < position && n < printer->scope.count; n++)
        if (strcmp(printer->scope.items[n]->name, variable->name) == 0)
            text_add(printer->text, "'");
}

static void print_real(Text *text, double value, DType dtype) {
    char digits[32];
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if ((dtype == DTYPE_F64 ? strtod(digits, NULL) : strtof(digits, NULL)) == value)
            break;
    }
    text_format(text, "%s%s", digits, strpbrk(digits, ".en") ? "" : ".0");
}

static void print_constant(Text *text, const Expr *x) {
    if (dtype_is_float(x->dtype))
        print_real(text, x->value.real, x->dtype);
    else if (x->dtype == DTYPE_BOOL)
        text_add(text, x->value.integer ? "True" : "False");
    else if (x->dtype == DTYPE_U64)
        text_format(text, "%" PRIu64, (uint64_t)x->value.integer);
    else
        text_format(text, "%" PRId64, x->value.integer);
}

/* Prints the sign of a term of a sum, leaving out a leading plus, and returns the coefficient's magnitude. */
static uint64_t print_sign(Text *text, int64_t coefficient, bool first) {
    text_add(text, coefficient < 0 ? (first ? "-" : " - ") : (first ? "" : " + "));
    return coefficient < 0 ? -(uint64_t)coefficient : (uint64_t)coefficient;
}

/* Prints the terms of an AFFINE whose coefficients have that sign, times `scale`. Returns whether none came yet. */
static bool print_terms(Printer *printer, const Expr *x, int sign, int scale, bool first) {
    for (int n = 0; n < x->operands.count; n++) {
        if ((x->coefficients[n] < 0) != (sign < 0))
            continue;
        bool negated = first && sign * scale < 0;
        uint64_t magnitude = print_sign(printer->text, x->coefficients[n] * scale, first);
        if (magnitude != 1)
            text_format(printer->text, "%" PRIu64 "*", magnitude);
        print_operand(printer, x->operands.items[n], magnitude != 1 || negated ? BINDS_SIGN : BINDS_PRODUCT);
        first = false;
    }
    return first;
}

static void print_offset(Text *text, int64_t offset, bool first) {
    if (offset || first)
        text_format(text, "%" PRIu64, print_sign(text, offset, first));
}

static void print_sum(Printer *printer, const Expr *x) {
    bool first = print_terms(printer, x, 1, 1, true);
    if (first && x->value.integer > 0) {
        print_offset(printer->text, x->value.integer, true);
        print_terms(printer, x, -1, 1, false);
    } else {
        print_offset(printer->text, x->value.integer, print_terms(printer, x, -1, 1, first));
    }
}

/* Moves what is subtracted to the other side: `i <= n + 3` and not `n - i + 3 >= 0`. */
static void print_ordering(Printer *printer, const Expr *x) {
    if (x->op != OP_AFFINE) {
        print_operand(printer, x, BINDS_SUM);
        text_add(printer->text, " >= 0");
    } else if (print_terms(printer, x, -1, -1, true)) {
        print_terms(printer, x, 1, 1, true);
        text_format(printer->text, " >= %" PRId64, -x->value.integer);
    } else {
        text_add(printer->text, " < ");
        print_offset(printer->text, x->value.integer + 1, print_terms(printer, x, 1, 1, true));
    }
}

static bool is_infix(const Expr *x) {
    return infixes[x->op].symbol && (x->dtype == DTYPE_BOOL || !(op_info[x->op].flags & OP_INTEGER_ONLY));
}

static PrintedName binding_of(const Expr *x) {
    switch (x->op) {
    case OP_AFFINE:
        return BINDS_SUM;
    case OP_NONNEGATIVE:
        return BINDS_COMPARISON;
    case OP_SELECT:
        return BINDS_CHOICE;
    case OP_NEGATE:
        return BINDS_SIGN;
    case OP_NOT:
        return x->dtype == DTYPE_BOOL ? BINDS_NOT : BINDS_SIGN;
    default:
        return is_infix(x) ? infixes[x->op].binding : BINDS_ATOM;
    }
}

static void print_infix(Printer *printer, const Expr *x) {
    Infix infix = infixes[x->op];
    print_operand(printer, x->operands.items[0], infix.binding + (infix.binding == BINDS_COMPARISON));
    text_format(printer->text, " %s ", infix.symbol);
    print_operand(printer, x->operands.items[1], infix.binding + (infix.binding > BINDS_AND));
}

static void print_call(Printer *printer, const Expr *x) {
    if (x->op == OP_BITCAST)
        text_add(printer->text, "bitcast_");
    text_format(printer->text, "%s(",
                x->op == OP_CAST || x->op == OP_BITCAST ? dtype_name(x->dtype) : op_info[x->op].name);
    print_list(printer, x->operands, false);
    text_add(printer->text, ")");
}

static void print_bare(Printer *printer, const Expr *x) {
    Text *text = printer->text;
    const Expr *const *operands = x->operands.items;
    switch (x->op) {
    case OP_CONSTANT:
        print_constant(text, x);
        break;
    case OP_VARIABLE:
        print_variable(printer, x);
        break;
    case OP_LOAD:
        print_tensor(printer, x->tensor);
        text_add(text, "[");
        print_list(printer, x->operands, false);
        text_add(text, "]");
        break;
    case OP_AFFINE:
        print_sum(printer, x);
        break;
    case OP_NONNEGATIVE:
        print_ordering(printer, operands[0]);
        break;
    case OP_SELECT:
        print_operand(printer, operands[1], BINDS_OR);
        text_add(text, " if ");
        print_operand(printer, operands[0], BINDS_OR);
        text_add(text, " else ");
        print_operand(printer, operands[2], BINDS_CHOICE);
        break;
    case OP_NEGATE:
    case OP_NOT:
        text_add(text, x->op == OP_NEGATE ? "-" : x->dtype == DTYPE_BOOL ? "not " : "~");
        print_operand(printer, operands[0], binding_of(x));
        break;
    default:
        (is_infix(x) ? print_infix : print_call)(printer, x);
    }
}

static void print_operand(Printer *printer, const Expr *x, PrintedName outer) {
    Sharing *sharing = map_get(&printer->sharing, x);
    if (sharing->label) {
        text_format(printer->text, "$%d", sharing->label);
        return;
    }
    bool labelled = sharing->uses > 1 && sharing->size > LARGEST_REPEATED;
    bool enclosed = labelled || binding_of(x) < outer;
    text_add(printer->text, enclosed ? "(" : "");
    if (labelled) {
        sharing->label = ++printer->label_count;
        text_format(printer->text, "$%d := ", sharing->label);
    }
    print_bare(printer, x);
    text_add(printer->text, enclosed ? ")" : "");
}

void print_expr(Text *text, const Expr *x) {
    print_whole(&(Printer){.text = text}, x);
}

/* Nodes. */

static void enter_scope(Printer *printer, Exprs variables) {
    FOR_EACH (variable, variables)
        PUSH(printer->text->arena, &printer->scope, *variable);
}

static void print_ranges(Printer *printer, Exprs variables) {
    for (int n = 0; n < variables.count; n++) {
        text_add(printer->text, n ? ", " : " for ");
        print_variable(printer, variables.items[n]);
        text_add(printer->text, " < ");
        print_whole(printer, variables.items[n]->extent);
    }
}

static void print_subscripted(Printer *printer, const char *name, Exprs subscripts) {
    text_format(printer->text, "%s[", name);
    print_list(printer, subscripts, true);
    text_add(printer->text, "]");
}

static void print_define(Printer *printer, const Node *node) {
    print_tensor(printer, node->result);
    print_subscripted(printer, "", node->axes);
    text_add(printer->text, ": ");
    print_subscripted(printer, dtype_name(node->result->dtype), node->result->shape);
    text_add(printer->text, " = ");
    if (node->reducer != OP_NONE)
        text_format(printer->text, "%s(", reduction_names[node->reducer]);
    print_whole(printer, node->value);
    print_ranges(printer, node->reduced);
    text_add(printer->text, node->reducer != OP_NONE ? ")" : "");
    text_add(printer->text, node->rule ? "  # custom gradient" : "");
}

static void print_update(Printer *printer, const Node *node) {
    print_tensor(printer, node->result);
    text_add(printer->text, " = ");
    print_tensor(printer, node->base);
    print_subscripted(printer, " with ", node->subscripts);
    const char *symbol = infixes[node->reducer].symbol ? infixes[node->reducer].symbol : op_info[node->reducer].name;
    text_format(printer->text, " %s= ", node->reducer == OP_NONE ? "" : symbol);
    print_whole(printer, node->value);
    print_ranges(printer, node->axes);
    if (node->guard && !expr_is(node->guard, 1)) {
        text_add(printer->text, " where ");
        print_whole(printer, node->guard);
    }
    text_add(printer->text, node->may_collide ? "  # may collide" : "");
}

static void print_statement(Printer *printer, const Node *node, int depth);

static void print_binding(Printer *printer, int depth, const char *keyword, const Tensor *name, const Tensor *value) {
    text_format(printer->text, "\n%*s%s ", 4 * depth, "", keyword);
    print_tensor(printer, name);
    text_add(printer->text, " = ");
    print_tensor(printer, value);
}

static void print_loop(Printer *printer, const Node *loop, int depth) {
    PUSH(printer->text->arena, &printer->scope, loop->counter);
    text_add(printer->text, "for ");
    print_variable(printer, loop->counter);
    text_add(printer->text, " < ");
    print_whole(printer, loop->counter->extent);
    if (loop->proceeds) {
        text_add(printer->text, " while ");
        print_whole(printer, loop->proceeds);
    }
    text_add(printer->text, ":");
    FOR_EACH (carry, loop->carries)
        print_binding(printer, depth + 1, "first", carry->current, carry->initial);
    FOR_EACH (node, loop->body) {
        text_add(printer->text, "\n");
        print_statement(printer, *node, depth + 1);
    }
    FOR_EACH (carry, loop->carries) {
        print_binding(printer, depth + 1, "next", carry->current, carry->next);
        text_add(printer->text, ", finally ");
        print_tensor(printer, carry->result);
    }
}

static void print_statement(Printer *printer, const Node *node, int depth) {
    int outer_scope = printer->scope.count;
    enter_scope(printer, node->axes);
    enter_scope(printer, node->reduced);
    printer->label_count = 0;
    text_format(printer->text, "%*s", 4 * depth, "");
    if (node->kind == NODE_DEFINE) {
        print_define(printer, node);
    } else if (node->kind == NODE_UPDATE) {
        print_update(printer, node);
    } else if (node->kind == NODE_LOOP) {
        print_loop(printer, node, depth);
    } else {
        text_add(printer->text, "assert ");
        print_whole(printer, node->value);
        text_format(printer->text, ", \"%s\"", node->message);
    }
    printer->scope.count = outer_scope;
}

void print_node(Text *text, const Node *node) {
    print_statement(&(Printer){.text = text, .numbers_tensors = true}, node, 0);
    text_add(text, "\n");
}

static void print_port(Printer *printer, const char *keyword, const Tensor *tensor, Phase phase) {
    static const char *const phases[PHASE_COUNT] = {"prepare", "forward", "backward"};
    text_format(printer->text, "    %s %s ", phases[phase], keyword);
    print_tensor(printer, tensor);
    text_add(printer->text, ": ");
    print_subscripted(printer, dtype_name(tensor->dtype), tensor->shape);
}

void print_graph(Text *text, const Graph *graph) {
    Printer printer = {.text = text, .numbers_tensors = true};
    enter_scope(&printer, graph->symbols);
    text_format(text, "def %s(", graph->name ? graph->name : "main");
    print_list(&printer, graph->symbols, true);
    text_add(text, "):\n");
    FOR_EACH (size, graph->fixed_sizes)
        text_format(text, "    constant %s = %" PRId64 "\n", size->name, size->value);
    FOR_EACH (guard, graph->guards) {
        text_add(text, "    guard ");
        print_expr(text, guard->condition);
        text_add(text, "\n");
    }
    FOR_EACH (input, graph->inputs) {
        print_port(&printer, "input", input->tensor, input->phase);
        print_subscripted(&printer, " strides", input->tensor->strides);
        text_add(text, "\n");
    }
    FOR_EACH (node, graph->nodes) {
        print_statement(&printer, *node, 1);
        text_add(text, "\n");
    }
    FOR_EACH (output, graph->outputs) {
        print_port(&printer, "output", output->tensor, output->phase);
        if (output->input >= 0) {
            text_add(text, " into ");
            print_tensor(&printer, graph->inputs.items[output->input].tensor);
        }
        text_add(text, "\n");
    }
}
