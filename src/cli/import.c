/* The command that writes an ONNX model as text and weights. */
#include "base/os/file.h"
#include "cli/values.h"
#include "formats/safetensors.h"
#include "onnx/onnx.h"

#include <errno.h>
#include <string.h>

static void copy_users_file(Context *context, const char *from, const char *to) {
    const char *text = file_read(context, from, NULL);
    if (!text)
        fail(context, NOWHERE, "cannot read %s: %s", from, strerror(errno));
    file_save(context, to, text, strlen(text));
}

void command_import(Session *session) {
    Context *context = &session->context;
    Arena *arena = &context->arena;
    if (session->operands.count != 1 || !is_onnx_path(session->operands.items[0]))
        refuse_call(session, "name one model, as in `einloom import model.onnx`");
    const char *path = session->operands.items[0], *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *folder = session->flags[FLAG_OUTPUT] ? session->flags[FLAG_OUTPUT] : ".";
    const char *stem = format_string(arena, "%s/%.*s", folder, (int)(strrchr(name, '.') - name), name);
    const char *text_path = format_string(arena, "%s.ein", stem);
    const char *weights_path = format_string(arena, "%s.safetensors", stem);
    const char *users_path = format_string(arena, "%s/" ONNX_USERS_MODULE ".ein", folder);
    if (strcmp(text_path, users_path) == 0)
        fail_with_help(context, NOWHERE, "rename the model", "%s is the file for your own operators", users_path);

    ImportedModel model = onnx_import(context, path, (ImportOptions){0});
    make_folder(context, folder);
    file_save(context, text_path, model.text, strlen(model.text));
    safetensors_write(context, weights_path, model.weights);
    if (model.users_file)
        copy_users_file(context, model.users_file, users_path);
    record(session->report, "text", json_text(text_path));
    record(session->report, "weights", json_text(weights_path));
    json_object_update_new(session->report, json_loads(model.signature, 0, NULL));
    say(session, "wrote %s and %s\nrun it with: einloom run %s INPUTS " ONNX_WEIGHTS "=%s\n", text_path, weights_path,
        text_path, weights_path);
}
