/* `print`: checks that hand their message to the caller, and go on. A tensor is a loop over each axis.
 *   print("x:", x)    gives    "x: ["  for t in range(len(x)) { ", " if t > 0;  x[t] }  "]\n" */
#include "elaborate/evaluate.h"

#include "elaborate/bounds.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "ir/loop.h"

/* As in NumPy: a tensor of more elements shows only this many at each end of an axis. */
enum { MOST_ELEMENTS = 1000, EDGE_ITEMS = 3 };

typedef struct {
    Elaborator *self;
    Nodes *nodes;
    const Expr *is_reached;
    Text pending; /* Constant text, which is printed in one piece. */
} Printer;

static Node *print_if(Printer *printer, const Expr *condition, const char *text) {
    Elaborator *self = printer->self;
    spend(self, STEPS_FOR_A_NODE);
    Node *check = NEW(self->arena, Node);
    *check = (Node){.kind = NODE_CHECK, .span = self->at.statement, .message = text, .prints = true};
    check->value = expr_not(self->builder, expr_and(self->builder, printer->is_reached, condition));
    if (!expr_is(check->value, true))
        PUSH(self->arena, printer->nodes, check);
    return check;
}

static void flush(Printer *printer) {
    if (printer->pending.length)
        print_if(printer, expr_bool(printer->self->builder, true), text_string(&printer->pending));
    printer->pending = (Text){.arena = printer->self->arena};
}

static const Expr *for_host(Printer *printer, const Expr *x) {
    Elaborator *self = printer->self;
    if (!x->has_load && !dtype_is_float(x->dtype) && x->op != OP_BITCAST)
        return x;
    return expr_load(self->builder,
                     add_fill(self->builder, printer->nodes, self->at.statement, "printed", (Exprs){0}, x), NULL);
}

static void print_scalar(Printer *printer, const Expr *x) {
    Builder *builder = printer->self->builder;
    flush(printer);
    if (x->dtype == DTYPE_BOOL) {
        x = for_host(printer, x);
        print_if(printer, x, "True");
        print_if(printer, expr_not(builder, x), "False");
        return;
    }
    DType dtype = dtype_is_float(x->dtype) ? DTYPE_F64 : x->dtype == DTYPE_U64 ? DTYPE_U64 : DTYPE_I64;
    const Expr *bits = for_host(printer, expr_bitcast(builder, expr_cast(builder, x, dtype), DTYPE_I64));
    Node *check = print_if(printer, expr_bool(builder, true), "");
    check->printed_dtype = dtype;
    PUSH(builder->arena, &check->shown, expr_cast(builder, bits, DTYPE_INDEX));
}

/* Prints the part of the tensor whose first subscripts are `positions`. */
static void print_part(Printer *printer, Tensor *tensor, Exprs positions) {
    Elaborator *self = printer->self;
    Builder *builder = self->builder;
    if (positions.count == tensor->shape.count) {
        print_scalar(printer, expr_load(builder, tensor, positions.items));
        return;
    }
    const Expr *length = tensor->shape.items[positions.count], *edge = index_constant(builder, EDGE_ITEMS);
    const Expr *edges = index_scale(builder, edge, 2);
    const Expr *is_large = index_less(builder, index_constant(builder, MOST_ELEMENTS), tensor_size(builder, tensor));
    const Expr *trips = expr_select(builder, is_large, index_min(builder, length, edges), length);
    const Expr *counter = index_counter(builder, "item", trips), *skipped = index_subtract(builder, length, trips);
    text_add(&printer->pending, "[");
    flush(printer);

    Node *loop = loop_new(builder, self->at.statement, counter);
    Printer body = {self, &loop->body, printer->is_reached, {.arena = self->arena}};
    bool is_last = positions.count + 1 == tensor->shape.count;
    const char *separator = is_last ? ", " : format_string(self->arena, ",\n%*s", positions.count + 1, "");
    const Expr *zero = index_constant(builder, 0);
    print_if(&body, index_less(builder, zero, counter), separator);
    print_if(&body, expr_and(builder, index_equal(builder, counter, edge), index_less(builder, zero, skipped)),
             format_string(self->arena, "...%s", separator));
    const Expr *position =
        index_add(builder, counter, expr_select(builder, index_less(builder, counter, edge), zero, skipped));
    print_part(&body, tensor, exprs_join(self->arena, positions, (Exprs){&position, 1, 1}));
    flush(&body);
    PUSH(self->arena, printer->nodes, loop);
    text_add(&printer->pending, "]");
}

static void print_value(Printer *printer, Value value);

static void print_collection(Printer *printer, Value value) {
    const Collection *collection = value.collection;
    const char *brackets = value.kind == VALUE_TUPLE ? "()" : value.kind == VALUE_LIST ? "[]" : "{}";
    descend(printer->self);
    text_append(&printer->pending, brackets, 1);
    for (int n = 0; n < collection->items.count; n++) {
        text_add(&printer->pending, n ? ", " : "");
        if (value.kind == VALUE_DICT)
            text_format(&printer->pending, "'%s': ", collection->keys.items[n]);
        print_value(printer, collection->items.items[n]);
    }
    text_add(&printer->pending, value.kind == VALUE_TUPLE && collection->items.count == 1 ? ",)" : brackets + 1);
    ascend(printer->self);
}

static void print_value(Printer *printer, Value value) {
    if (value.kind == VALUE_TENSOR)
        print_part(printer, materialize(printer->self, value.view), (Exprs){0});
    else if (is_collection(value))
        print_collection(printer, value);
    else if (value.kind == VALUE_NUMBER && !expr_is_constant(value.expr))
        print_scalar(printer, value.expr);
    else
        show_value(printer->self, &printer->pending, value);
}

static void print_argument(Printer *printer, const Syntax *argument) {
    if (argument->kind == SYNTAX_KEYWORD || argument->kind == SYNTAX_STARRED)
        reject(printer->self, argument->span, NULL, "print takes only plain arguments");
    if (argument->kind != SYNTAX_FORMAT)
        print_value(printer, evaluate_with_indices(printer->self, argument));
    else
        FOR_EACH (piece, argument->parts)
            print_argument(printer, *piece);
}

void execute_print(Elaborator *self, const Syntax *call) {
    if (self->dialect)
        reject(self, call->span, NULL, "a schedule cannot print");
    if (self->at.notation)
        reject(self, call->span, "print the whole tensor, in the caller",
               "a function that receives scalars from a statement with an index cannot print");
    if (self->is_derivative) /* The function itself has printed this. */
        return;
    Printer printer = {self, self->at.nodes, .pending = {.arena = self->arena}};
    printer.is_reached = for_host(&printer, self->at.guard);
    for (int n = 1; n < call->parts.count; n++) {
        text_add(&printer.pending, n > 1 ? " " : "");
        print_argument(&printer, part(call, n));
    }
    text_add(&printer.pending, "\n");
    flush(&printer);
}
