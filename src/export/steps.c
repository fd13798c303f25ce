/* Prints an image's steps as C that every member of a team runs:
 *
 *     launch(member, kernel0, (void *[]){buffers[0], buffers[1]}, 0, (Division){64, 1, 12, 8});
 *     WAIT(team_wait);
 *     if (team_start_alone(member, true)) {
 *         kernel1((void *[]){buffers[1], buffers[2]}, 0, scratch, 0, 1);
 *         team_finish_alone(member);
 *     }
 *
 * A check is among one member's steps, so only that member reports an error, and it then cancels the team. */
#include "export/exporter.h"

#include <inttypes.h>
#include <string.h>

static const char *quoted(Arena *arena, const char *text, size_t length) {
    Text literal = {.arena = arena};
    text_add(&literal, "\"");
    for (const char *at = text; at < text + length; at++)
        text_format(&literal, *at < ' ' || *at > '~' || strchr("\"\\?", *at) ? "\\%03o" : "%c", (unsigned char)*at);
    text_add(&literal, "\"");
    return literal.bytes;
}

/* The arrays of a shared launch last until the end of the C block, which comes after a wait. */
static void print_launch(HostPrinter *printer, const ImageKernel *kernel, bool is_shared) {
    const Exporter *exporter = printer->exporter;
    Text buffers = {.arena = exporter->arena};
    FOR_ROWS (buffer, exporter->image->indices, kernel->buffers)
        text_format(&buffers, "%sbuffers[%d]", buffers.length ? ", " : "(void *[]){", *buffer);
    text_add(&buffers, buffers.length ? "}" : "0");
    int number = exporter->kernel_numbers[kernel->code];
    const char *integers = print_formulas(printer, kernel->integers);
    if (is_shared)
        host_line(printer, "launch(member, kernel%d, %s, %s, (Division){%s, %" PRId64 ", %d, %d});", number,
                  buffers.bytes, integers, print_formula(printer, kernel->tasks), kernel->blocks, kernel->width,
                  kernel->parts);
    else
        host_line(printer, "kernel%d(%s, %s, scratch, 0, 1);", number, buffers.bytes, integers);
}

static void print_check(HostPrinter *printer, const ImageCheck *check) {
    const Exporter *exporter = printer->exporter;
    host_line(printer, "if (!%s) {", print_formula(printer, check->condition));
    const char *rest = image_string(exporter->image, check->message);
    FOR_ROWS (shown, exporter->image->formulas, check->shown) {
        const char *hole = strstr(rest, "{}");
        if (!hole)
            break;
        host_line(printer, "say(call, %s);", quoted(exporter->arena, rest, (size_t)(hole - rest)));
        host_line(printer, "say_number(call, %s);", print_formula(printer, *shown));
        rest = hole + 2;
    }
    host_line(printer, "say(call, %s);", quoted(exporter->arena, rest, strlen(rest)));
    host_line(printer, "team_cancel(team);");
    host_line(printer, "return;");
    host_line(printer, "}");
}

static void print_loop(HostPrinter *printer, const ImageStep *loop, bool is_teams) {
    const char *trips = print_formula(printer, loop->trips);
    if (is_teams && loop->has_barrier)
        host_line(printer, "WAIT(team_barrier);");
    host_line(printer, "for (int64_t trip%d = 0; trip%d < %s; trip%d++) {", loop->item, loop->item, trips, loop->item);
    if (loop->proceeds.count) {
        host_line(printer, "const bool proceeds%d = %s;", loop->item, print_formula(printer, loop->proceeds));
        if (is_teams)
            host_line(printer, "WAIT(team_barrier);");
        host_line(printer, "if (!proceeds%d) break;", loop->item);
    }
    print_steps(printer, loop->body, is_teams);
    host_line(printer, "}");
}

void print_steps(HostPrinter *printer, Rows block, bool is_teams) {
    const Image *image = printer->exporter->image;
    FOR_ROWS (step, image->steps, block) {
        if (step->kind == STEP_LAUNCH) {
            print_launch(printer, &image->kernels.items[step->item], is_teams);
        } else if (step->kind == STEP_CHECK) {
            if (!image->checks.items[step->item].prints)
                print_check(printer, &image->checks.items[step->item]);
        } else if (step->kind == STEP_LOOP) {
            print_loop(printer, step, is_teams);
        } else if (step->kind == STEP_WAIT) {
            host_line(printer, "WAIT(team_wait);");
        } else {
            host_line(printer, "if (team_start_alone(member, true)) {");
            print_steps(printer, step->body, false);
            host_line(printer, "team_finish_alone(member);");
            host_line(printer, "}");
        }
    }
}
