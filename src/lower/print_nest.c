/* Prints a loop nest for people. */
#include "lower/nest.h"

#include "ir/print.h"

static void print_assignment(Text *text, const Assignment *assignment, int depth) {
    text_format(text, "%*s", 4 * depth, "");
    print_expr(text, assignment->target);
    text_format(text, " %s= ", assignment->reducer == OP_NONE ? "" : op_info[assignment->reducer].name);
    print_expr(text, assignment->value);
    if (assignment->guard) {
        text_add(text, " if ");
        print_expr(text, assignment->guard);
    }
    if (assignment->lane) {
        text_add(text, "  # lanes: ");
        print_expr(text, assignment->lane->extent);
    }
    text_add(text, "\n");
}

static void print_heading(Text *text, const Statement *statement) {
    switch (statement->kind) {
    case STATEMENT_LOOP:
        text_format(text, "for %s in %s(", statement->variable->name, statement->is_parallel ? "parallel" : "range");
        print_expr(text, statement->variable->extent);
        text_add(text, statement->runs.count ? "), in runs:" : "):");
        return;
    case STATEMENT_INTRINSIC:
        text_add(text, statement->spelling);
        FOR_EACH (filling, statement->fillings) {
            text_format(text, "%s$%s: ", filling == statement->fillings.items ? "  # " : ", ", filling->placeholder);
            print_expr(text, filling->value);
        }
        return;
    case STATEMENT_LET:
        text_format(text, "%s = ", statement->variable->name);
        print_expr(text, statement->value);
        return;
    default:
        text_add(text, statement->kind == STATEMENT_IF ? "if " : "prefetch ");
        print_expr(text, statement->value);
        text_add(text, statement->kind == STATEMENT_IF ? ":" : "");
    }
}

static void print_statements(Text *text, Statements statements, int depth) {
    FOR_EACH (statement, statements) {
        FOR_EACH (assignment, statement->assignments)
            print_assignment(text, assignment, depth);
        if (statement->kind == STATEMENT_BLOCK)
            continue;
        text_format(text, "%*s", 4 * depth, "");
        print_heading(text, statement);
        text_add(text, "\n");
        print_statements(text, statement->body, depth + 1);
    }
}

void print_nest(Text *text, const Nest *nest) {
    print_statements(text, nest->body, 0);
}
