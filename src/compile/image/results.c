/* Writes what binding a call needs: the guards, and the results' tree with its root first and each collection's items
 * side by side. */
#include "compile/image/writer.h"

#include "compile/value.h"

static int position_among(TensorArguments tensors, const Argument *argument) {
    int position = 0;
    while (tensors.items[position] != argument)
        position++;
    return position;
}

static void write_result(ImageWriter *writer, int place, const Result *result, TensorArguments tensors) {
    ImageResult row = {.kind = value_kind(result->kind),
                       .dtype = result->dtype,
                       .items = {writer->image.results.count, result->items.count},
                       .output = result->output,
                       .lengths = result->lengths,
                       .seed = result->seed,
                       .view_of = -1};
    row.key = write_string(writer, result->key);
    row.string = write_string(writer, result->string);
    row.number = write_formula(writer, result->number);
    row.shape = write_formulas(writer, result->shape);
    if (result->kind == DATUM_VIEW) {
        row.dtype = result->argument->dtype;
        row.view_of = position_among(tensors, result->argument);
        row.strides = write_formulas(writer, result->strides);
        row.offset = write_formula(writer, result->offset);
    }
    writer->image.results.items[place] = row;
    for (int n = 0; n < result->items.count; n++)
        PUSH(writer->arena, &writer->image.results, (ImageResult){0});
    for (int n = 0; n < result->items.count; n++)
        write_result(writer, row.items.first + n, &result->items.items[n], tensors);
}

void write_results(ImageWriter *writer, const Result *root, TensorArguments tensors) {
    PUSH(writer->arena, &writer->image.results, (ImageResult){0});
    write_result(writer, 0, root, tensors);
}

void write_guards(ImageWriter *writer, const Graph *graph) {
    Exprs conditions = {0};
    FOR_EACH (guard, graph->guards)
        PUSH(writer->arena, &conditions, guard->condition);
    writer->image.header.guards = write_formulas(writer, conditions);
}
